"""The computed moments against a plain integrator that takes small steps and shares no code with ksim."""

import random
from dataclasses import dataclass
from itertools import pairwise

import pytest

from tests.build import by_name, deployment, pod, pool, run, template

STEP, DURATION, CORES, MEBIBYTES = 0.05, 120, 4000, 4000


@dataclass
class Program:
    name: str
    runtime: float | None
    """None for a Deployment's pod, which is restarted."""
    requests: tuple[int, int]
    limits: tuple[int | None, int | None]
    cpu: dict[int, int]
    memory: dict[int, int]
    started: float = 0.0
    delay: float = 0.0
    done: float = 0.0
    served: float = 0.0
    throttled: float = 0.0
    kills: int = 0
    ended: float | None = None

    @property
    def qos(self):
        return (
            "Guaranteed"
            if self.requests == self.limits
            else "Burstable"
            if any(self.requests)
            else "BestEffort"
        )

    def use(self, curve, now):
        age = max(now - self.started, 0)
        for (start, first), (end, last) in pairwise(curve.items()):
            if age < end:
                return first + (last - first) * (age - start) / (end - start)
        return last


def draw_programs(rng):
    for number in range(rng.randint(3, 5)):
        requests = (rng.randint(100, 750), rng.randint(200, 750))
        limits = tuple(rng.choice([None, one + rng.randint(300, 1500)]) for one in requests)
        requests, limits = rng.choice(
            [(requests, limits)] * 3 + [(requests, requests), ((0, 0), (None, None))]
        )
        cpu = {time: rng.randint(50, 3500) for time in [0, *sorted(rng.sample(range(1, 100), 3))]}
        memory = {
            0: rng.randint(10, 190),
            **{t: rng.randint(50, 1900) for t in sorted(rng.sample(range(20, 120), 2))},
        }
        yield Program(f"p{number}", rng.choice([None, rng.randint(10, 50)]), requests, limits, cpu, memory)


def weight(millicores):
    return 1 + (max(millicores * 1024 // 1000, 2) - 2) * 9999 // 262142


def fill(supply, weights, wants):
    got, hungry = [0.0] * len(wants), list(range(len(wants)))
    while hungry:
        level = supply / sum(weights[at] for at in hungry)
        met = [at for at in hungry if wants[at] <= level * weights[at]]
        for at in met or hungry:
            got[at] = min(wants[at], level * weights[at])
            supply -= got[at]
        hungry = [at for at in hungry if at not in met] if met else []
    return got


def divide(alive, now):
    wants = {
        one.name: min(one.use(one.cpu, now), one.limits[0] or 1e9) * (one.started < now) for one in alive
    }
    groups = [[one] for one in alive if one.qos == "Guaranteed"]
    groups += [[one for one in alive if one.qos == qos] for qos in ("Burstable", "BestEffort")]
    weights = [weight(sum(one.requests[0] for one in group)) for group in groups]
    grants = fill(CORES, weights, [sum(wants[one.name] for one in group) for group in groups])
    for group, grant in zip(groups, grants, strict=True):
        inner = fill(grant, [weight(one.requests[0]) for one in group], [wants[one.name] for one in group])
        yield from zip(group, inner, strict=True)


def kill(program, now):
    program.kills += 1
    if program.runtime is not None:
        program.ended = now
    else:
        program.started, program.delay = now + program.delay, max(10, 2 * program.delay)


def badness(program, now):
    burstable = 1000 - 1000 * program.requests[1] // (MEBIBYTES + 100)
    adjustment = {"Guaranteed": -997, "BestEffort": 1000}.get(program.qos, burstable)
    return program.use(program.memory, now) + adjustment * MEBIBYTES / 1000


def integrate(programs):
    for step in range(round(DURATION / STEP)):
        middle, now = (step + 0.5) * STEP, (step + 1) * STEP
        for one, served in divide([one for one in programs if one.ended is None], middle):
            if one.started < middle:
                wanted = one.use(one.cpu, middle)
                one.served += served * STEP / 1000
                one.throttled += STEP * (wanted > (one.limits[0] or 1e9))
                one.done += served / wanted * STEP
                if one.runtime is not None and one.done >= one.runtime:
                    one.ended = now
                elif one.use(one.memory, now) > (one.limits[1] or 1e9):
                    kill(one, now)
        running = [one for one in programs if one.ended is None and one.started <= now]
        if sum(one.use(one.memory, now) for one in running) > MEBIBYTES:
            kill(max(running, key=lambda one: badness(one, now)), now)


def simulate(programs):
    objects, behaviors = [], []
    for one in programs:
        asks = [
            f"{amount}{unit}" if amount else None
            for amount, unit in zip(one.requests, ("m", "Mi"), strict=True)
        ]
        caps = zip(("cpu", "memory"), one.limits, ("m", "Mi"), strict=True)
        limits = {resource: f"{amount}{unit}" for resource, amount, unit in caps if amount}
        finite, labels = one.runtime is not None, {"app": one.name}
        objects.append(
            pod(one.name, *asks, limits, labels)
            if finite
            else deployment(one.name, 1, template(*asks, limits))
        )
        behaviors.append(
            {
                "match": {"labels": labels},
                "runtime": one.runtime,
                "cpu": {"ramp": {time: f"{value}m" for time, value in one.cpu.items()}},
                "memory": {"ramp": {time: f"{value}Mi" for time, value in one.memory.items()}},
            }
        )
    pools = [pool(cpu=f"{CORES}m", memory=f"{MEBIBYTES}Mi")]
    return run(
        *objects, nodePools=pools, behaviors=behaviors, duration=DURATION, kubelet={"evictionHard": {}}
    )


@pytest.mark.parametrize("seed", range(12))
def test_small_steps_give_the_same_cpu_and_the_same_moments(seed):
    programs = list(draw_programs(random.Random(seed)))
    result = simulate(programs)
    integrate(programs)

    names = {name.split("-")[0]: name for name in result.pods["name"]}
    for one in programs:
        name, close = names[one.name], {"abs": 10 * STEP}
        assert by_name(result, "oom_kills")[name] == one.kills
        assert by_name(result, "ended")[name] == pytest.approx(one.ended, **close)
        assert by_name(result, "throttled_seconds")[name] == pytest.approx(one.throttled, **close)
        if one.runtime is None:
            served = result.metric("cpu_served.mean", match={"owner": f"Deployment/{one.name}"})
            assert served * DURATION == pytest.approx(one.served, **close)
    everything = pytest.approx(sum(one.served for one in programs), rel=0.003)
    assert result.metric("metrics.cpu_used.mean") * DURATION == everything
    assert result.nodes["cpu_used"][0] * CORES / 1000 * DURATION == everything
