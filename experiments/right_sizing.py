"""Compare ksim's advice on requests with KRR's and the VPA's, on a day that none of them saw.

python experiments/right_sizing.py [--seeds N] [--google FOLDER] [--out FOLDER]
python experiments/right_sizing.py --write FOLDER [--services 300] [--days 14]
"""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import ksim
from ksim.api.scenario.data import Ints
from ksim.api.values.distributions import Floats
from ksim.figures import style
from ksim.inputs.data.prometheus import STEP, gzipped_reply

DAY, GIB = 86_400 // STEP, 2**30
"""In samples, and in bytes."""
CORES, GIB_PER_CORE, HOURLY_COST = 8, 4, 0.38
HPA_TARGET, MOST_REPLICAS = 0.6, 20
STRATEGIES = {"today": "Today", "krr": "KRR", "vpa": "VPA", "ksim": "ksim"}
_START = 1_750_032_000
_LETTERS = "bcdfghjklmnpqrstvwxz"

Document = dict[str, object]


class Service(NamedTuple):
    """A Deployment as it is set today, and what it truly wants."""

    name: str
    replicas: int
    cores: float
    """Its request. That of memory is in proportion, and is also its limit."""
    cpu_limit: float
    has_hpa: bool
    cpu: Floats
    """Cores, for all its pods together."""
    memory: Floats
    """Bytes, for each pod."""

    def pods(self) -> Floats:
        wanted = np.ceil(self.cpu / (self.cores * HPA_TARGET)) * self.has_hpa
        return np.asarray(np.clip(wanted, self.replicas, MOST_REPLICAS))


def made_up(count: int, days: int, seed: int) -> Iterator[Service]:
    """In ten, three have an HPA, one has a nightly spike, and one is Guaranteed. The last is starved."""
    rng, day = np.random.default_rng(seed), np.arange(days * DAY) / DAY
    for number in range(count):
        has_hpa, replicas, cores = number % 10 < 3, int(rng.integers(2, 5)), float(rng.choice([0.5, 1, 2]))
        share = rng.lognormal(math.log(0.6 if has_hpa else 0.15), 0.4)
        cycle = 1 + 0.6 * np.cos(2 * np.pi * (day - rng.uniform(11, 17) / 24))
        each_day = np.repeat(rng.normal(1, 0.05, days), DAY)
        shape = cycle * each_day * rng.lognormal(0, 0.05, len(day))
        memory = rng.uniform(0.1, 0.35) * rng.normal(1, 0.01, len(day))
        if number % 10 == 3:
            memory *= np.where(abs(day % 1 * 24 - 2.25) < 0.25, 2.5 * each_day, 1)
        limit = cores if number % 10 == 4 else 2 * cores
        if number == count - 1:
            has_hpa, share, cores, limit = False, 2.0, 0.25, 0.5
        cpu, memory = replicas * cores * share * shape, memory * cores * GIB_PER_CORE * GIB
        yield Service(f"service-{number}", replicas, cores, limit, has_hpa, cpu, memory)


def from_google(folder: Path) -> Iterator[Service]:
    """Take the jobs that were measured on all ten days. The data is shares, so the sizes are made up."""
    jobs = sorted({path.name.rpartition("_")[0] for path in folder.glob("vm_*")})
    days = [[folder / f"{job}_{day}" for day in range(1, 11)] for job in jobs]
    for number, files in enumerate(files for files in days if all(map(Path.exists, files))):
        cpu, memory = np.concatenate([np.loadtxt(file) for file in files]).T / 100
        has_hpa = number % 10 < 3
        total, each = cpu * (6 if has_hpa else 2), memory * GIB_PER_CORE * GIB
        yield Service(f"job-{number}", 2, 1, 2, has_hpa, total, each)


def objects(service: Service) -> Iterator[Document]:
    labels, memory = {"app": service.name}, f"{service.cores * GIB_PER_CORE:g}Gi"
    resources = {
        "requests": {"cpu": service.cores, "memory": memory},
        "limits": {"cpu": service.cpu_limit, "memory": memory},
    }
    pods = {"containers": [{"name": "main", "image": "app:1", "resources": resources}]}
    head = {"apiVersion": "apps/v1", "kind": "Deployment"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pods}}
    yield head | {"metadata": {"name": service.name}, "spec": spec | {"replicas": service.replicas}}
    if service.has_hpa:
        target = {"type": "Utilization", "averageUtilization": round(100 * HPA_TARGET)}
        yield {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": service.name},
            "spec": {
                "scaleTargetRef": head | {"name": service.name},
                "minReplicas": service.replicas,
                "maxReplicas": MOST_REPLICAS,
                "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
            },
        }


def samples(
    service: Service, resource: str, span: Ints, *, true: bool
) -> Iterator[tuple[dict[str, str], object]]:
    """Yield each pod's series. Prometheus sees what a pod got, which is no more than its limit."""
    pods = service.pods()[span]
    each = service.memory[span].round() if resource == "memory" else (service.cpu[span] / pods).round(4)
    if resource == "cpu" and not true:
        each = np.minimum(each, service.cpu_limit)
    born = 0
    for replica in range(int(pods.max())):
        for first, after in np.flatnonzero(np.diff(pods > replica, prepend=False, append=False)).reshape(
            -1, 2
        ):
            born += 1
            suffix = "".join(_LETTERS[born // 20**digit % 20] for digit in range(5))
            labels = {
                "namespace": "default",
                "pod": f"{service.name}-7b6c9d8f55-{suffix}",
                "container": "main",
            }
            values = enumerate(each[first:after].tolist(), int(first))
            yield labels, [(_START + STEP * at, str(value)) for at, value in values]


def write(services: list[Service], folder: Path, span: Ints, *, autoscaled: bool, true: bool = False) -> Path:
    """Write a cluster that holds today's peak with a node to spare, and these of its samples."""
    folder.mkdir(parents=True, exist_ok=True)
    usage = {resource: f"{resource}.json.gz" for resource in ("cpu", "memory")}
    for resource, name in usage.items():
        series = (pod for service in services for pod in samples(service, resource, span, true=true))
        (folder / name).write_bytes(gzipped_reply(series))
    count = (
        math.ceil(np.sum([service.pods() * service.cores for service in services], 0).max() / CORES / 0.9) + 1
    )
    pool = {
        "name": "main",
        "count": count,
        "allocatable": {"cpu": CORES, "memory": f"{CORES * GIB_PER_CORE}Gi"},
        "hourlyCost": HOURLY_COST,
        **({"autoscale": {"min": 2, "max": 2 * count}} if autoscaled else {}),
    }
    behaviors = [{"startup": "20s", "shutdown": "5s"}]
    scenario = {"apiVersion": "ksim/v1", "kind": "Scenario", "nodePools": [pool], "usage": usage}
    documents = [
        *(item for service in services for item in objects(service)),
        scenario | {"behaviors": behaviors},
    ]
    (folder / "cluster.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    return folder / "cluster.yaml"


def compare(services: list[Service], *, autoscaled: bool) -> Iterator[dict[str, object]]:
    """Advise on all days but the last. Then play the last two with the true demand, and measure the last."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        steps = np.arange(len(services[0].cpu))
        unseen = write(services, folder / "unseen", steps[-2 * DAY :], autoscaled=autoscaled, true=True)
        seen = steps[:-DAY]
        # The last quarter is kept out of the choice. Repeated days fill it, so that a baseline sees the rest.
        padded = np.concatenate([seen, seen[: len(seen) // DAY // 3 * DAY]])
        for strategy in STRATEGIES:
            changes = []
            if strategy != "today":
                span = seen if strategy == "ksim" else padded
                given = ksim.load(write(services, folder / "seen", span, autoscaled=autoscaled))
                ksim.rightsize(given, strategy=strategy, top=0, out=folder / strategy)
                changes = [folder / strategy / "changes.yaml"]
            simulation = ksim.Simulation(
                ksim.load(unseen, changes, set={"duration": "2d", "measure.from": "1d"})
            )
            simulation.run(until="1d")
            earlier_kills = simulation.result().pods["oom_kills"].sum()
            simulation.run()
            result = simulation.result()
            wanted, served = (result.metric(f"cpu_{what}.sum") or 0.0 for what in ("wanted", "served"))
            yield {
                "strategy": strategy,
                "nodes": result.summary["cost"]["node_hours"] / 24,
                "cost": result.summary["cost"]["cost"],
                "oom_kills": int(result.pods["oom_kills"].sum()) - int(earlier_kills),
                "evictions": result.pods.filter(pl.col("ended") >= 86_400, reason="Evicted").height,
                "served": served / wanted,
                "least_served": 1 - max(owner["unserved_share"] for owner in result.summary["workloads"]),
            }


def study(seeds: int, google: Path | None) -> pl.DataFrame:
    """Return a row for each cluster, seed and strategy."""
    clusters = [("Made up", list(made_up(40, 8, seed))) for seed in range(seeds)]
    clusters += [("Google", list(from_google(google)))] if google else []
    return pl.DataFrame(
        {"cluster": f"{name}, {'autoscaled' if autoscaled else 'fixed pool'}", **row}
        for name, services in clusters
        for autoscaled in (False, True)
        for row in compare(services, autoscaled=autoscaled)
    )


@style.styled
def draw(runs: pl.DataFrame) -> Figure:
    clusters = runs.partition_by("cluster", maintain_order=True)
    figure, panels = style.new_figure(
        "Cost of a day that no strategy saw", len(clusters) // 2, 2, sharex=False
    )
    for axes, cluster in zip(panels, clusters, strict=True):
        means = cluster.group_by("strategy", maintain_order=True).agg(
            pl.col("cost", "oom_kills", "served").mean()
        )
        bars = axes.barh([*STRATEGIES.values()], means["cost"], color=[style.GREY] * 3 + [style.BLUE])
        notes = [f"{served:.1%} served, {kills:.3g} OOM" for _, _, kills, served in means.iter_rows()]
        axes.bar_label(bars, notes, padding=4, fontsize="small")
        axes.set(title=cluster["cluster"][0], xlabel="Dollars a day", xlim=(0, 1.75 * max(means["cost"])))
        axes.invert_yaxis()
        axes.grid(axis="y", visible=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--google", type=Path, help="the unpacked GCD_VMs folder")
    parser.add_argument("--out", type=Path, default=Path("results/figures"))
    parser.add_argument("--write", type=Path, help="only write a made-up, autoscaled cluster to this folder")
    parser.add_argument("--services", type=int, default=300)
    parser.add_argument("--days", type=int, default=14)
    options = parser.parse_args()
    if options.write:
        services = list(made_up(options.services, options.days, 0))
        print(write(services, options.write, np.arange(options.days * DAY), autoscaled=True))
        return
    runs = study(options.seeds, options.google)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, float_precision=4, tbl_hide_column_data_types=True):
        print(runs, runs.group_by("cluster", "strategy", maintain_order=True).mean())
    print(*style.save_all({"right-sizing": draw(runs)}, options.out, "png"))


if __name__ == "__main__":
    main()
