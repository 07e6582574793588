"""What must hold when a run is over: it has settled, its work adds up, and its tables agree."""

from collections import Counter, defaultdict
from math import isclose

from ksim.api.kubernetes.batch import Job
from tests.storms.books import require
from tests.storms.instants import in_gang
from tests.storms.workloads import GPU

INSTANCE_TYPE = "node.kubernetes.io/instance-type"


def check(books, result, scenario):
    books.close()
    pods_are_listed(books, result)
    integrals_agree(books, result)
    nodes_add_up(books, result, scenario)
    work_adds_up(books, result, scenario)
    if "duration" not in scenario:
        has_settled(books, result)


def _same(rule, what, ours, theirs):
    require(isclose(ours, theirs or 0, rel_tol=1e-6, abs_tol=0.01), rule, what, "is", theirs, "and not", ours)


def _span(start, stop, end):
    return 0 if start is None else (end if stop is None else stop) - start


def pods_are_listed(books, result):
    moments = ("created", "scheduled", "started", "terminating", "ended")
    rows = result.pods.select("name", "node", *moments).rows()
    require(len(rows) == len(books.all), "pods table", "has", len(rows), "rows for", len(books.all), "pods")
    for row, entry in zip(rows, books.all.values(), strict=True):
        ours = (entry.pod.name, entry.node and entry.node.name, *(getattr(entry, name) for name in moments))
        require(row == ours, "pods table", row, "is not", ours)


def integrals_agree(books, result):
    end, metrics, entries = books.clock.now, result.summary["metrics"], books.all.values()
    areas = books.areas | Counter(
        cpu_requested=sum(one.requested(end if one.ended is None else one.ended) for one in entries),
        running_pods=sum(_span(one.started, one.ended, end) for one in entries),
        cpu_used=sum(one.served for one in entries),
        cpu_served=sum(one.served for one in entries if one.pod.top.desired is not None),
    )
    spans = dict.fromkeys(("pending_pods", "running_pods", "ready_nodes", "cpu_requested", "cpu_used"), end)
    spans |= dict.fromkeys(
        ("ready", "serving", "cpu_served"), _span(result.workloads["time"].min(), end, end)
    )
    for name, seconds in spans.items():
        _same("integral", name, areas[name], (metrics[f"{name}.mean"] or 0) * seconds)
    _same(
        "Little's law", "the time spent pending", areas["pending_pods"], result.pods["pending_seconds"].sum()
    )


def nodes_add_up(books, result, scenario):
    end, costs = books.clock.now, 0
    prices = {pool["name"]: pool.get("hourlyCost", 0) for pool in scenario["nodePools"]}
    for offered in scenario.get("cloud", {}).get("instanceTypes", ()):
        prices[offered["name"]] = offered["hourlyCost"]["on-demand"]
    served, requested = Counter(), Counter()
    for one in books.all.values():
        if one.node:
            left = books.lives[one.node][1]
            stop = min(moment for moment in (one.ended, left, end) if moment is not None)
            requested[one.node] += one.requested(stop)
            served[one.node] += one.served
    require(len(result.nodes) == len(books.lives), "nodes table", "has", len(result.nodes), "rows")
    for row, (node, life) in zip(result.nodes.iter_rows(named=True), books.lives.items(), strict=True):
        require([row["name"], row["added"], row["removed"]] == [node.name, *life], "nodes table", row, life)
        seconds = _span(*life, end)
        cost = prices[node.labels.get(INSTANCE_TYPE) or node.name.rpartition("-")[0]] * seconds / 3600
        require(
            isclose(cost, row["cost"] or 0, abs_tol=1e-9), "cost", node, "costs", cost, "not", row["cost"]
        )
        costs += cost
        room = node.allocatable["cpu"] / 1000 * seconds
        _same("integral", f"the use of {node}", served[node], (row["cpu_used"] or 0) * room)
        _same("integral", f"the requests on {node}", requested[node], (row["cpu_requested"] or 0) * room)
    total = result.summary["cost"]["cost"] or 0
    require(isclose(costs, total, abs_tol=1e-9), "cost", "in all is", total, "and not", costs)


def _wanted(scenario, entry):
    """Return the cores that a job's one container wants."""
    [behavior] = [one for one in scenario["behaviors"] if one["match"]["owner"] == entry.pod.top.label]
    cpu = behavior.get("cpu", "100%")
    return entry.requests["cpu"] * float(cpu[:-1]) / 100_000 if isinstance(cpu, str) else cpu


def work_adds_up(books, result, scenario):
    attempts = defaultdict(list)
    for pod, entry in books.all.items():
        if pod.work is not None:
            attempts[pod.work].append(entry)
    rows = defaultdict(list)
    for row in result.jobs.iter_rows(named=True):
        rows[row["owner"], row["job"], row["submitted"]].append(row)
    for work, entries in attempts.items():
        found = rows[work.top.label, work.name, work.submitted]
        require(found, "jobs table", "lacks", work.name)
        ran = [one for one in entries if one.first_ran is not None]
        plain = all(len(one.pod.template.size.containers) == 1 and one.requests["cpu"] for one in ran)
        if len(found) == 1 and ran and plain and all(one.ended is not None for one in ran):
            _account(books, found[0], ran, max(work.gang, 1), _wanted(scenario, ran[0]))


def _account(books, job, ran, width, wanted):
    """All in seconds of one pod. A pod's time went into work, into waiting for CPU, or was lost.

    Waiting for CPU is in part also lost, so the sum is exact for a job that never waited or never lost.
    """
    name, request = job["job"], ran[0].requests["cpu"] / 1000
    lost = job["lost_cpu_seconds"] / request
    _same("work", f"the GPU time lost by {name}", lost * ran[0].requests[GPU], job["lost_gpu_seconds"])
    # The last attempt of a success is over when it stops, though a partition may hold back the news.
    winners = ran[-width:] if job["outcome"] == "succeeded" else []
    held = sum((one.last_ran if one in winners else one.ended) - one.first_ran for one in ran)
    require(-0.01 <= lost <= held + 0.01, "work", name, "lost", lost, "of the", held, "that it held")
    if job["outcome"] != "succeeded":
        return
    done, served = job["work_seconds"] * width, sum(one.served for one in ran) / wanted
    starved = sum(one.running for one in ran) - served
    require(served >= done - 0.01, "work", name, "did", done, "with CPU for", served)
    least, most = starved if len(ran) == 1 and job["attempts"] == 1 else 0, starved * width
    rest = held - done - lost
    require(least - 0.01 <= rest <= most + 0.01, "work", name, f"{held=} {done=} {lost=} {starved=}")
    books.seen["jobs accounted for"] += 1
    books.seen["of them with a loss"] += lost > 0
    books.seen["of them gangs"] += width > 1


def _autoscaler_is_misled(books):
    """Its trials can differ from what the scheduler then does, and it then adds and removes nodes for ever.

    It judges a gang's pods one by one, and it does not know where the pods that it evicts will land.
    It also moves pods that must stay together all at once, while their budget lets only some go.
    """
    lately = books.clock.now - 7200
    evicted = [pod for pod in books.all if pod.reason == "EvictionByEvictionAPI" and pod.terminating > lately]
    adds = any(node.added > lately for node in books.lives)
    tied = any(_must_stay_together(pod) and books.cluster.budgets.covering(pod) for pod in evicted)
    return tied or (adds and bool(evicted or any(map(in_gang, books.waiting.values()))))


def _must_stay_together(pod):
    affinity = pod.template.rules.spec.affinity
    return bool(affinity and affinity.pod_affinity and affinity.pod_affinity.required)


def _volume_is_taken(books, pod):
    others = (other for other in books.live if other.node is not pod.node and other.serving)
    return any(other.template.rules.claims == pod.template.rules.claims for other in others)


def has_settled(books, result):
    """All faults are over, so what is not whole must be waiting for room or for quota."""
    warnings, cluster = result.summary["warnings"], books.cluster
    if any("not quiet" in warning for warning in warnings):
        require(_autoscaler_is_misled(books), "settling", "the run had to be stopped")
        books.seen["autoscaler loops"] += 1
        return
    for node in books.nodes.values():
        lost = [one.key for one in node.taints if one.key.endswith(("unreachable", "not-ready"))]
        require(node.ready == "True" and not lost, "settling", node, "has not recovered")
    for node, there in books.held.items():
        for pod, entry in there.items():
            if pod.unattached and _volume_is_taken(books, pod):
                continue
            whole = node.name in books.nodes and entry.active and entry.ready and pod.serving
            require(whole and not pod.work, "settling", pod, "is left on", node, "as", pod.phase, pod.reason)
    for action in result.actions.iter_rows(named=True):
        require(action["finished"] is not None or action["blocker"], "settling", action, "hangs")
    if cluster.store.find("ResourceQuota", "default", "cap"):
        return
    waiting = {pod.top.label for pod in books.live if pod in books.waiting or pod.unattached}
    waiting |= {job.top.label for job in cluster.store.all(Job) if job.obj.spec.suspend}
    for owner in result.jobs.filter(outcome="unfinished")["owner"]:
        require(owner in waiting, "settling", owner, "has work left and no pod")
    last = {(row["namespace"], row["owner"]): row for row in result.workloads.iter_rows(named=True)}
    for (_, owner), row in last.items():
        whole = row["desired"] == row["ready"] == row["serving"]
        kept = owner.startswith("DaemonSet/") and row["ready"] >= row["desired"]  # NoSchedule evicts nothing.
        # As upstream, an ordered scale-down stops for good at a failed pod that has another below it.
        failed = [pod for pod in cluster.pods.values() if pod.top.label == owner and pod.phase == "Failed"]
        kept |= owner.startswith("StatefulSet/") and len(failed) > 1 and row["ready"] >= row["desired"]
        require(whole or kept or owner in waiting, "settling", row)
