"""`ksim.explain`: finds the pod that a user means, as given or at some moment of a run."""

from collections.abc import Iterable

from ksim import bootstrap
from ksim.api.errors import InputError, suggest
from ksim.api.kubernetes.batch import QUEUE_NAME, Job
from ksim.api.phrases import some_of
from ksim.api.scenario.loaded import Scenario
from ksim.api.values.units import parse_duration
from ksim.autoscalers.karpenter import Karpenter
from ksim.cluster.cache.peers import Ints
from ksim.cluster.cluster import Cluster
from ksim.cluster.quota import Quotas
from ksim.cluster.records import Pod, Record, Subject
from ksim.cluster.volumes import claims_of, is_bound
from ksim.node import Programs
from ksim.scheduler import Explainer, Explanation, PluginSource, Scheduler, listed, roughly
from ksim.simulation import Simulation
from ksim.world.cloud.pools import PoolCloud

_NAMES_OFFERED = 2000
_TROUBLES = ("Unhealthy", "OOMKilled", "Evicted", "Terminated", "ResizeDeferred", "ResizeInfeasible")
_SHORT_KINDS = {
    "po": "pod",
    "deploy": "deployment",
    "sts": "statefulset",
    "ds": "daemonset",
    "rs": "replicaset",
    "ro": "rollout",
}


def explain(
    scenario: Scenario,
    pod: str,
    *,
    at: str | float | None = None,
    seed: int | None = None,
    plugins: Iterable[PluginSource] = (),
) -> Explanation:
    """Say why a pod is Pending, or why it got its node.

    `pod` is `name`, `namespace/name`, an owner such as `Deployment/web`, or `Node/name`. Without `at`, a pod
    of the input is judged on the objects as given, and no controller runs. Any other is seen after time 0.
    """
    target, plugins = _Target(pod), listed(plugins)
    if at is None and (answer := _as_given(scenario, target, seed, plugins)):
        return answer
    try:
        until = 0.0 if at is None else parse_duration(at)
    except ValueError as error:
        raise InputError(f"at: {error}") from None
    first = _Inquiry(scenario, seed=seed, plugins=plugins)
    found = first.find(target, until)
    if isinstance(found, Pod):
        # The run is deterministic, so a second one can look on while this pod is placed.
        placing = found.node_name and _Inquiry(scenario, seed=seed, plugins=plugins).decision(found)
        if placing:
            placing.notes += first.notes_on(found)
        found = placing or first.judge(found)
    return first.completed(found, target, until)


class _Target:
    """What the user typed. Kinds may be written as kubectl takes them."""

    def __init__(self, text: str) -> None:
        self.text = text
        kind, _, self.name = text.partition("/")
        self.kind = _SHORT_KINDS.get(kind, kind.lower())

    def names(self, namespace: str, label: str) -> bool:
        kind, _, name = label.partition("/")
        return self.name in (name, f"{namespace}/{name}") and self.kind == kind.lower()

    def covers(self, pod: Pod) -> bool:
        labels = [f"Pod/{pod.name}", pod.top.label]
        if pod.owner is not None:
            labels.append(f"{pod.owner.kind}/{pod.owner.name}")
        return self.text in (pod.name, str(pod)) or any(self.names(pod.namespace, label) for label in labels)

    def choose(self, pods: Iterable[Pod]) -> Pod | None:
        """Of an owner's pods, take the one that has been Pending longest, or else the newest."""
        found = list(filter(self.covers, pods))
        if len(namespaces := sorted({pod.namespace for pod in found})) > 1:
            raise InputError(f"{self.text!r} is in several namespaces: {', '.join(namespaces)}. Name one.")
        return next(filter(_is_pending, found), found[-1] if found else None)

    def census(self, pods: Iterable[Pod]) -> list[str]:
        found = [pod for pod in pods if pod.ended is None and self.covers(pod)]
        if len(found) < 2:
            return []
        if pending := sum(map(_is_pending, found)):
            return [f"Pods of {self.text}: {pending} of {len(found)} Pending. This one has waited longest."]
        return [f"Pods of {self.text}: all {len(found)} have a node. This one is the newest."]


def _is_pending(pod: Pod) -> bool:
    return not pod.node_name and pod.ended is None


def _as_given(
    scenario: Scenario, target: _Target, seed: int | None, plugins: list[PluginSource]
) -> Explanation | None:
    cluster = Cluster(scenario, scenario.spec.seed if seed is None else seed, bootstrap.epoch_of(scenario))
    cluster.budgets.as_given = True
    Quotas(cluster)
    scheduler = Scheduler(cluster, plugins, Programs(cluster))
    cloud = PoolCloud(cluster)
    Karpenter(cluster, cloud)  # It never runs, but can say what it would do.
    bootstrap.add_nodes(cluster, cloud.adopt)
    cloud.populate()
    bootstrap.add_objects(cluster, as_given=True)
    pod = target.choose(cluster.pods.values())
    # Whether Kueue lets a pod through is known only once its controller runs.
    if pod is None or target.kind == "node" or (QUEUE_NAME in pod.labels and not pod.node_name):
        return None
    # So is whether a volume is on another node.
    if pod.node_name and pod.template.rules.claims and pod.started is None and pod.ended is None:
        return None
    answer = Explainer(scheduler, None).explain(pod)
    answer.notes += target.census(cluster.pods.values())
    bound = sum(map(is_bound, claims_of(cluster.store, pod)))
    if answer.message and bound < len(set(pod.template.rules.claims)):
        answer.notes.append("No controller has made or bound a claim. To let them act first, add --at 0.")
    elif not pod.node_name and (len(cluster.pending) > 1 or _lacks_pods(cluster)):
        answer.notes.append("Only pods given with a node hold room here. To place the others, add --at 0.")
    answer.warnings = list(cluster.warnings)
    return answer


def _lacks_pods(cluster: Cluster) -> bool:
    kinds = ("Deployment/", "Rollout/", "StatefulSet/", "DaemonSet/", "ReplicaSet/", "Job/")
    return any(top.label.startswith(kinds) and not top.created_pods for top in cluster.store.tops)


class _Inquiry(Simulation):
    """A run that listens for what bears on one question."""

    _refusal: str | None = None
    _trouble: str | None = None
    """The last that the kubelet reported of the pod that is meant."""

    def find(self, target: _Target, until: float) -> Explanation | Pod:
        """Play until then. Return the pod that is meant, or the answer if it is about none."""
        cluster = self._cluster
        gone: list[Pod] = []
        troubles: dict[Pod | None, str] = {}

        def keep(pod: Pod) -> None:
            if target.covers(pod):
                gone[:] = [pod]

        def listen(subject: Subject, reason: str, message: object) -> None:
            if reason in _TROUBLES and isinstance(subject, Pod) and target.covers(subject):
                troubles[subject] = f"{reason} at {roughly(cluster.clock.now)}: {message}"
            if reason != "FailedCreate":
                return
            label = (
                subject.top.label if isinstance(subject, Record | Pod) else f"{subject.kind}/{subject.name}"
            )
            if target.names(subject.namespace, label):
                self._refusal = f"FailedCreate at {roughly(cluster.clock.now)}: {message}"

        cluster.on.pod_removed.append(keep)
        cluster.on.event.append(listen)
        self.run(until=until)
        if target.kind == "node" and target.name:
            return self._parts.explainer.node(target.name)
        pod = target.choose(cluster.pods.values()) or target.choose(gone)
        self._trouble = troubles.get(pod)
        return pod or self._without_pods(target)

    def notes_on(self, subject: Subject) -> list[str]:
        return [note for ask in self._cluster.on.notes for note in ask(subject)]

    def judge(self, pod: Pod) -> Explanation:
        answer = self._parts.explainer.explain(pod)
        if pod.node_name:
            answer.notes += _fate(pod)
        if _is_pending(pod) and self.env.now > pod.created:
            waited = roughly(self.env.now - pod.created)
            answer.notes.append(f"At {roughly(self.env.now)} it has waited for {waited}.")
        return answer

    def decision(self, bound: Pod) -> Explanation | None:
        """Return how the scheduler placed the pod that had this uid in an earlier run, if it did."""
        answers: list[Explanation] = []
        failures: list[str] = []
        victims: list[str] = []

        def look(pod: Pod, rows: Ints) -> None:
            if pod.uid == bound.uid:
                answers.append(self._parts.explainer.decision(pod, rows))

        def listen(subject: Subject, reason: str, message: object) -> None:
            if reason == "FailedScheduling" and isinstance(subject, Pod) and subject.uid == bound.uid:
                failures[:] = [f"Its last failure: {message}"]

        def note_victim(pod: Pod) -> None:
            # An earlier pod of a StatefulSet had the same name.
            if pod.preempted_by == str(bound) and self.env.now >= bound.created and str(pod) not in victims:
                victims.append(str(pod))

        self._parts.scheduler.cycle.on_selecting = look
        self._cluster.on.event.append(listen)
        self._cluster.on.pod_terminating.append(note_victim)
        self.run(until=bound.scheduled)
        if not answers or bound.scheduled is None:
            return None
        answer, waited = answers[-1], bound.scheduled - bound.created
        answer.node = bound.node_name
        answer.status = f"was placed on {bound.node_name} at {roughly(bound.scheduled)}" + (
            f", after {roughly(waited)} of waiting." if waited else "."
        )
        answer.notes += _tie(answer) + failures
        if victims:
            answer.notes.append(f"It preempted {some_of(victims)}.")
        answer.notes += _fate(bound)
        return answer

    def completed(self, answer: Explanation, target: _Target, until: float) -> Explanation:
        if self._trouble:
            answer.notes.append(self._trouble)
        if target.kind != "node":
            answer.notes += target.census(self._cluster.pods.values())
        if self._refusal:
            answer.notes.append(self._refusal)
        if until - self.env.now > 1e-6:
            answer.notes.append(f"The scenario's `duration` ends the run at {roughly(self.env.now)}.")
        answer.warnings = list(self._cluster.warnings)
        return answer

    def _without_pods(self, target: _Target) -> Explanation:
        """Say what keeps an owner from having any, such as a quota or Kueue."""
        cluster, now = self._cluster, roughly(self.env.now)
        top = next((top for top in cluster.store.tops if target.names(top.namespace, top.label)), None)
        if top is None:
            raise self._not_found(target)
        kind, _, name = top.label.partition("/")
        jobs = [job for job in cluster.store.all(Job) if job.top is top]
        records = dict.fromkeys([*cluster.store.find(kind, top.namespace, name), *jobs[:1]])
        notes = [note for record in records for note in self.notes_on(record)]
        if not (notes or self._refusal):
            raise InputError(f"{target.text} has had no pod by {now}. Give a later time with --at.")
        return Explanation(top.label, self.env.now, f"has had no pod by {now}.", notes=notes)

    def _not_found(self, target: _Target) -> InputError:
        cluster, now = self._cluster, roughly(self.env.now)
        refused = f'pods "{target.text.rpartition("/")[2]}" is forbidden'
        if refusals := [warning for warning in cluster.warnings if refused in warning]:
            return InputError(refusals[0])
        pods = list(cluster.pods.values())[:_NAMES_OFFERED]
        owners = [top.label for top in cluster.store.tops if top.created_pods]
        names = [*owners, *(str(pod) if "/" in target.text else pod.name for pod in pods)]
        return InputError(
            f"There is no pod or owner {target.text!r} at {now}. {suggest(target.text, set(names))} "
            "For a pod that comes later, give a time with --at."
        )


def _fate(pod: Pod) -> list[str]:
    if pod.ended is None and pod.started is not None:
        return []
    state = "has not started there" if pod.ended is None else f"ended at {roughly(pod.ended)}"
    return [f"It {state}{f': {pod.reason}' if pod.reason else ''}."]


def _tie(answer: Explanation) -> list[str]:
    totals = [sum(scores.values()) for scores in answer.scores.values()]
    ties = totals.count(max(totals))
    return [f"{ties} nodes had the best total, and the seed settled the tie."] if ties > 1 else []
