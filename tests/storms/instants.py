"""What must hold at every binding, every deletion and every settled instant."""

from collections import Counter, defaultdict
from dataclasses import replace
from math import ceil

from tests.storms.books import require
from tests.storms.workloads import GPU, SCALED


def watch(books):
    books.at_binding += [not_overcommitted, rules_are_kept]
    books.at_deletion += [budgets_are_kept, victims_rank_lower]
    books.at_rest += [each_pod_in_one_place, gangs_are_whole, groups_start_together]
    books.at_rest += [use_is_possible, nothing_waits_that_fits]


def _spec(entry):
    return entry.pod.template.rules.spec


def _has_volumes(entry):
    return bool(entry.pod.template.rules.claims)


def in_gang(entry):
    return bool(entry.pod.work and entry.pod.work.gang) or "least" in entry.pod.labels


def _lacks(node, entries, resources):
    """Return a resource of which these pods take more than the node has."""
    for name in resources:
        room = 1 if name == "ports" else node.allocatable.get(name, 0)
        if sum(one.requests[name] for one in entries) > room + 1e-9:
            return name
    return None


def _devices(node, entries):
    """Return the share that is taken of each GPU."""
    taken = dict.fromkeys(range(node.allocatable.get(GPU, 0)), 0)
    for one in entries:
        for device in one.pod.devices:
            taken[device] += one.requests[GPU] / len(one.pod.devices)
    return list(taken.values())


def _without_growth(entry, since):
    growth = sum(change for moment, change in entry.resizes if moment > since)
    return replace(entry, requests=entry.requests - Counter(cpu=max(growth, 0)))


def not_overcommitted(books, entry):
    if _spec(entry).node_name:
        return
    # Its room was judged when its node was chosen. A neighbour may have asked to grow since.
    chosen = books.clock.now if entry.assumed is None else entry.assumed
    node, there = entry.node, [_without_growth(one, chosen) for one in books.held[entry.node].values()]
    lacking = _lacks(node, there, entry.requests)
    require(not lacking, "overcommit", entry.pod, "takes too much", lacking, "of", node)
    if books.spec.scheduler.gpu_sharing and entry.requests[GPU]:
        require(len(entry.pod.devices) == ceil(entry.requests[GPU]), "overcommit", entry.pod, "lacks devices")
        taken = _devices(node, there)
        require(all(taken[one] <= 1 + 1e-9 for one in entry.pod.devices), "overcommit", node, taken)
    books.seen["bindings"] += 1


def _tolerates(entry, key, effect):
    tolerations = entry.pod.template.rules.nodes.tolerations
    return any(one.key in ("", key) and one.effect in ("", effect) for one in tolerations)


def _welcomes(node, entry):
    taints = [(one.key, one.effect) for one in node.taints if one.effect != "PreferNoSchedule"]
    taints += [("node.kubernetes.io/unschedulable", "NoSchedule")] * node.unschedulable
    selected = _spec(entry).node_selector.items() <= node.labels.items()
    if pinned := entry.pod.template.rules.nodes.affinity:  # Only a DaemonSet's pods have one here.
        selected = selected and pinned.required.matches(node.name, node.labels)
    return selected and all(_tolerates(entry, *taint) for taint in taints)


def _are_alike(pod, other):
    return (pod.namespace, pod.labels["app"]) == (other.namespace, other.labels["app"])


def rules_are_kept(books, entry):
    """A pod that waits for its gang or its volume was judged earlier, so the node may have changed since."""
    if _spec(entry).node_name or in_gang(entry) or _has_volumes(entry):
        return
    require(_welcomes(entry.node, entry), "placement", entry.pod, "may not go to", entry.node)
    affinity = _spec(entry).affinity
    apart = affinity and affinity.pod_anti_affinity
    for term in apart.required if apart else ():
        key = term.topology_key
        near = [node for node in books.nodes.values() if node.labels[key] == entry.node.labels[key]]
        alike = [pod for node in near for pod in books.held[node] if _are_alike(pod, entry.pod)]
        require(alike == [entry.pod], "placement", entry.pod, "shares its", key, "with its like")


def _amount(bound, replicas):
    return ceil(bound.value * replicas / 100) if bound.percent else bound.value


def budgets_are_kept(books, entry):
    """Each budget here has the name of the one app that it covers, which is also that of its owner."""
    pod, store = entry.pod, books.cluster.store
    if pod.reason != "EvictionByEvictionAPI" or not entry.ready:
        return
    app = pod.labels["app"]
    for budget in store.find("PodDisruptionBudget", pod.namespace, app):
        spec = budget.obj.spec
        replicas = sum(
            one.obj.spec.replicas for kind in SCALED for one in store.find(kind, pod.namespace, app)
        )
        if spec.min_available is None:
            least = replicas - _amount(spec.max_unavailable, replicas)
        else:
            least = _amount(spec.min_available, replicas)
        left = sum(one.ready and one.active and _are_alike(one.pod, pod) for one in books.live.values())
        require(left >= least, "budget", "evicting", pod, "leaves", left, "of the", least, "needed")
        books.seen["evictions under a budget"] += 1


def victims_rank_lower(books, entry):
    victim = entry.pod
    policy = books.spec.scheduler.job_policy
    if "queue" in victim.labels or (policy and victim.preempted_by == policy.name):
        return  # Kueue and job policies have ranks of their own.
    if victim.preempted_by and victim.reason != "GangInterrupted":
        name = victim.preempted_by.rpartition("/")[2]
        ranks = [pod.priority for pod in books.waiting if pod.name == name]
        require(ranks and ranks[0] > victim.priority, "preemption", victim, "made way for", name, ranks)


def each_pod_in_one_place(books):
    cluster = books.cluster
    require(cluster.pending.keys() == books.waiting.keys(), "place", "the pending pods differ")
    require(list(cluster.pods.values()) == list(books.live), "place", "the stored pods differ")
    for node in books.nodes.values():
        there = books.held[node].keys()
        require(node.pods.keys() == there, "place", "the pods of", node, "differ")
        assumed = {pod for pod in node.held if pod.assumed is node and pod in books.waiting}
        require(node.held.keys() == there | assumed, "place", "the scheduler counts other pods on", node)


def gangs_are_whole(books):
    """A member that has succeeded counts: one behind a partition reports its success later."""
    placed = defaultdict(list)
    for entry in books.live.values():
        if entry.node and entry.active and entry.pod.work and entry.pod.work.gang:
            placed[entry.pod.work].append(entry)
    for work, members in placed.items():
        if len(members) != work.gang:
            done = any(pod.work is work and pod.phase == "Succeeded" for pod in books.all)
            over = not any(one.cpu for one in members) and all(one.first_ran is not None for one in members)
            require(done or over, "gang", work.name, "has", len(members), "of", work.gang, "pods on nodes")


def groups_start_together(books):
    """A PodGroup's pods are labelled with its `minMember`. Those that left in this instant count."""
    now = books.clock.now
    for entry in books.live.values():
        if entry.scheduled == now and (least := entry.pod.labels.get("least")):
            bound = [one for one in books.all.values() if one.node and one.pod.top is entry.pod.top]
            there = sum(
                one.active or now in (one.terminating, one.ended) or one.pod.phase == "Succeeded"
                for one in bound
            )
            if (
                books.spec.scheduler.job_policy
            ):  # Once the group has started, a further pod is a job of its own.
                there = len(bound)
            require(there >= int(least), "gang", entry.pod, "is placed as one of only", there)


def use_is_possible(books):
    now = books.clock.now
    for node, there in books.held.items():
        cpu = sum(
            trend.value + trend.slope * (now - one.read)
            for one in there.values()
            for trend in one.cpu.values()
        )
        require(cpu <= node.capacity["cpu"] + 0.01, "use", node, "serves", cpu, "millicores")
        if node.health.value == "failed" or node.name not in books.nodes:
            alive = [one.pod for one in there.values() if one.cpu or one.pod.serving]
            require(not alive, "use", *alive, "runs on the dead node", node)


def _is_simple(entry):
    spec = _spec(entry)
    return not (spec.affinity or spec.topology_spread_constraints or _has_volumes(entry) or in_gang(entry))


def nothing_waits_that_fits(books):
    """Room is taken also by the pods that are nominated for it or are about to be bound."""
    if books.spec.scheduler.cycle_time or not books.waiting:
        return
    if books.clock.now <= books.last_empty + 11:
        return  # Finding no node at all is an error, and the back-off after one is sat out.
    promised = defaultdict(list)
    for pod, entry in books.waiting.items():
        promised[pod.assumed or pod.nominated].append(entry)
    kinds = {(one.pod.top, one.pod.template): one for one in promised.pop(None, ())}
    for entry in filter(_is_simple, kinds.values()):
        if entry.pod.template.rules.gates or (entry.pod.work and books.spec.scheduler.job_policy):
            continue
        for node in books.nodes.values():
            if _fits(books, entry, node, promised[node]):
                require(False, "idle", entry.pod, "waits though it fits on", node)


def _fits(books, entry, node, promised):
    there = books.held[node].values()
    if _lacks(node, [*there, *promised, entry], entry.requests) or not _welcomes(node, entry):
        return False
    gpus = entry.requests[GPU]
    if not (gpus and books.spec.scheduler.gpu_sharing):
        return True
    roomy = Counter(taken + min(gpus, 1) <= 1 + 1e-9 for taken in _devices(node, there))
    return not promised and roomy[True] >= ceil(gpus)
