"""What a dump shows of the programs in its pods: how long they take, what they use, and which are broken."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from statistics import median_low

from ksim.api.kubernetes import node as node_api
from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler, MetricTarget, MetricValueStatus
from ksim.api.kubernetes.pod import ContainerStatus, Pod, PodSpec
from ksim.api.scenario.loaded import Scenario
from ksim.api.values.quantity import CPU
from ksim.cluster.records import FAILED, RUNNING, SUCCEEDED, Observed, Startup
from ksim.cluster.size import Fault, Probes, Role, Size

_LONGEST_STARTUP = 600.0
"""From a container's start, beyond what its probes allow for. A pod that is Ready later was Ready before."""
_LONGEST_PULL = 3600.0
_SAMPLED = 25
_CRASHES_IN_A_LOOP = 3
_CRASH_LOOP = "CrashLoopBackOff"
_CANNOT_START = {
    "ErrImagePull": "ImagePullBackOff",
    **{
        reason: reason
        for reason in (
            "ImagePullBackOff",
            "ErrImageNeverPull",
            "InvalidImageName",
            "ImageInspectError",
            "CreateContainerConfigError",
            "CreateContainerError",
        )
    },
}


class Timestamps:
    """Reads times and faults from the status of a dump's pods."""

    def __init__(self, scenario: Scenario) -> None:
        nodes = scenario.of(node_api.Node)
        self._node_ready = {node.name: node.ready_since or 0.0 for node in nodes}
        beats = (condition.last_heartbeat_time for node in nodes for condition in node.status.conditions)
        self._taken = max(filter(None, beats), default=-inf)
        """About when the dump was taken."""

    def observe(self, pods: Sequence[Pod]) -> Observed:
        """Return what holds for the pods of one top owner."""
        observed = Observed()
        startups: dict[str, list[Startup]] = defaultdict(list)
        runtimes: dict[str, list[float]] = defaultdict(list)
        for pod in sorted(pods, key=lambda pod: (-(pod.metadata.creation_timestamp or 0.0), pod.name)):
            if pod.status.phase == SUCCEEDED:
                for status in pod.status.container_statuses:
                    if (ended := status.state.terminated) and ended.seconds is not None:
                        runtimes[status.name].append(ended.seconds)
            elif is_serving(pod):
                for container in (*pod.spec.init_containers, *pod.spec.containers):
                    observed.ready_pods[container.name] = observed.ready_pods.get(container.name, 0) + 1
                if len(startups[pod.spec.containers[0].name]) < _SAMPLED and (startup := self._startup(pod)):
                    for container in pod.spec.containers:
                        startups[container.name].append(startup._replace(probes=Probes.of(container)))
        observed.startup = {
            name: sorted(seen, key=lambda startup: startup[:2])[(len(seen) - 1) // 2]
            for name, seen in startups.items()
            if seen
        }
        observed.runtime = {name: median_low(seen) for name, seen in runtimes.items()}
        return observed

    def _startup(self, pod: Pod) -> Startup | None:
        """A node that falls silent flips Ready, but not ContainersReady."""
        status = pod.status
        statuses = (*status.init_container_statuses, *status.container_statuses)
        if any(container.restart_count for container in statuses):
            return None
        scheduled = _since(pod, "PodScheduled") or status.start_time
        starts = [
            state.started_at for container in status.container_statuses if (state := container.state.running)
        ]
        ready = _since(pod, "Ready")
        if ready is None or scheduled is None:
            return None
        containers_ready = _since(pod, "ContainersReady") or ready
        if not pod.spec.readiness_gates or ready - containers_ready > _LONGEST_STARTUP:
            ready = containers_ready
        started = max(filter(None, starts), default=scheduled)
        if scheduled < (node_ready := self._node_ready.get(pod.node_name, 0.0)) < started:
            scheduled = node_ready
        if not (scheduled <= ready <= started + _patience(pod.spec) and started - scheduled < _LONGEST_PULL):
            return None
        return Startup(ready - scheduled, max(ready - started, 0.0))

    def faults(self, pod: Pod) -> dict[str, Fault]:
        """Return what keeps each of its containers from ever being Ready."""
        status = pod.status
        if (
            status.phase in (SUCCEEDED, FAILED)
            or pod.metadata.deletion_timestamp
            or status.condition("Ready")
        ):
            return {}
        statuses = (*status.init_container_statuses, *status.container_statuses)
        faults = {
            container.name: fault
            for container in statuses
            if not container.ready and (fault := _fault(container, pod.spec))
        }
        for container in () if faults else status.container_statuses:
            since = container.state.running and container.state.running.started_at
            if not container.ready and since and self._taken - since > _patience(pod.spec):
                faults[container.name] = Fault("")
        return faults


def is_serving(pod: Pod) -> bool:
    status = pod.status
    return status.phase == RUNNING and not pod.metadata.deletion_timestamp and bool(status.condition("Ready"))


def _since(pod: Pod, kind: str) -> float | None:
    condition = pod.status.condition(kind)
    return condition.last_transition_time if condition else None


def _patience(spec: PodSpec) -> float:
    probes = (
        probe
        for container in spec.containers
        for probe in (container.startup_probe, container.readiness_probe)
        if probe
    )
    allowed = (
        probe.initial_delay_seconds + probe.period_seconds * probe.failure_threshold for probe in probes
    )
    return _LONGEST_STARTUP + max(allowed, default=0)


def _fault(status: ContainerStatus, spec: PodSpec) -> Fault | None:
    state = status.state
    if state.waiting and state.waiting.reason in _CANNOT_START:
        return Fault(_CANNOT_START[state.waiting.reason])
    last = state.terminated or status.last_state.terminated
    looping = state.waiting is not None and state.waiting.reason in (_CRASH_LOOP, "RunContainerError")
    if not looping and last and status.restart_count >= _CRASHES_IN_A_LOOP:
        # Caught between two back-offs. A run that lasted was no part of a loop.
        looping = (last.seconds or 0.0) < _LONGEST_STARTUP and bool(
            last.exit_code or spec.restart_policy == "Always"
        )
    if not looping:
        return None
    return Fault(_CRASH_LOOP, last.exit_code if last else 1, (last and last.seconds) or 1.0)


def observe_hpa(observed: Observed, hpa: HorizontalPodAutoscaler, spec: PodSpec) -> None:
    """Note what an HPA's status says that one pod of this spec uses, and what its target would be."""
    for status in hpa.status.resources:
        for name, amount in _split(status.current, status.name, spec, status.container):
            observed.use[name, status.name] = amount
    for metric in hpa.spec.metrics:
        if (source := metric.modelled) and source.name == CPU:
            observed.target_cpu.update(_split(source.target, CPU, spec, source.container))


def _split(
    value: MetricValueStatus | MetricTarget, resource: str, spec: PodSpec, only: str
) -> Iterator[tuple[str, float]]:
    """Share a pod's use by request. What would pass a limit goes to the container that asks for most."""
    size = Size.of(spec)
    containers = [each for each in size.containers if each.role is not Role.INIT and only in ("", each.name)]
    requests = {
        container.name: (container.first_requests or container.requests).get(resource, 0)
        for container in containers
    }
    requested = sum(requests.values())
    measured_against = requested if only else size.pod_requests.get(resource, requested)
    if not containers or (value.average_value is None and not measured_against):
        return
    if value.average_value is None:
        left = whole = measured_against * (value.average_utilization or 0) / 100
    else:
        left = whole = float(value.average_value) * (1000 if resource == CPU else 1)
    main, *others = sorted(
        containers, key=lambda container: (-requests[container.name], container.role is not Role.APP)
    )
    for container in others:
        part = min(whole * requests[container.name] / (requested or 1), container.limits.get(resource) or inf)
        left -= part
        yield container.name, part
    yield main.name, left
