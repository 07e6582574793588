"""`ksim.explain`: finds the pod that a user means, as given or at some moment of a run."""

from collections.abc import Iterable

from ksim.api.errors import InputError, suggest
from ksim.api.loaded import Scenario
from ksim.cluster import bootstrap
from ksim.cluster.cluster import Cluster
from ksim.cluster.peers import Ints
from ksim.cluster.records import Pod
from ksim.programs import Programs
from ksim.scheduler import PluginSource, Scheduler
from ksim.scheduler.explain import Explainer
from ksim.scheduler.explanation import Explanation
from ksim.simulation import Simulation
from ksim.world import PoolCloud

_NAMES_OFFERED = 2000


def explain(
    scenario: Scenario,
    pod: str,
    *,
    at: str | float | None = None,
    seed: int | None = None,
    plugins: Iterable[PluginSource] = (),
) -> Explanation:
    """Say why a pod is Pending, or why it got its node.

    `pod` is `name`, `namespace/name`, an owner such as `Deployment/web`, or `Node/name`. Without `at`, a pod of
    the input is judged on the objects as given, and no controller runs. Any other is looked at after time 0.
    """
    plugins = list(plugins)
    if at is None:
        cluster = Cluster(
            scenario, scenario.spec.seed if seed is None else seed, bootstrap.epoch_of(scenario)
        )
        cluster.budgets.as_given = True
        scheduler = Scheduler(cluster, plugins, Programs(cluster))
        cloud = PoolCloud(cluster)
        bootstrap.add_nodes(cluster, cloud.adopt)
        cloud.populate()
        bootstrap.add_objects(cluster, as_given=True)
        if given := _choose(pod, cluster.pods.values()):
            return Explainer(scheduler, None).explain(given)
    first = _Inquiry(scenario, seed=seed, plugins=plugins)
    found = first.find(pod, at or 0)
    if isinstance(found, Explanation):
        return found
    # The run is deterministic, so a second one can look on while this pod is placed.
    return _Inquiry(scenario, seed=seed, plugins=plugins).decision(found) or first.judge(found)


class _Inquiry(Simulation):
    def find(self, target: str, at: str | float) -> Explanation | Pod:
        """Play until then. Return the answer, or the pod if it was bound."""
        cluster, gone = self._cluster, []

        def keep(pod: Pod) -> None:
            if _answers_to(target, pod):
                gone[:] = [pod]

        cluster.on.pod_removed.append(keep)
        self.run(until=at)
        if target.startswith("Node/"):
            return self._explainer.node(target.removeprefix("Node/"))
        pod = _choose(target, cluster.pods.values()) or _choose(target, gone)
        if pod is None:
            names = [
                *map(str, list(cluster.pods.values())[:_NAMES_OFFERED]),
                *(top.label for top in cluster.store.tops),
            ]
            raise InputError(
                f"No pod answers to {target!r} by {self.env.now:g}s. {suggest(target, dict.fromkeys(names))} "
                "For a pod that comes later, give a time with --at."
            )
        return pod if pod.node_name else self.judge(pod)

    def judge(self, pod: Pod) -> Explanation:
        return self._explainer.explain(pod)

    def decision(self, bound: Pod) -> Explanation | None:
        """Return how the scheduler placed the pod that had this uid in an earlier run, if it did."""
        answers = []

        def look(pod: Pod, rows: Ints) -> None:
            if pod.uid == bound.uid:
                answers.append(self._explainer.decision(pod, rows))

        self._scheduler.attempts.on_selecting = look
        self.run(until=bound.scheduled)
        if not answers:
            return None
        answer = answers[-1]
        answer.node, answer.status = bound.node_name, f"was placed on {bound.node_name} at {answer.time:g}s."
        best = sum(answer.scores[bound.node_name].values())
        if (ties := sum(sum(scores.values()) == best for scores in answer.scores.values())) > 1:
            answer.notes.append(f"{ties} nodes had the best total, and the seed settled the tie.")
        if bound.ended is not None or bound.started is None:
            state = f"ended at {bound.ended:g}s" if bound.ended is not None else "has not started there"
            answer.notes.append(f"It {state}{f': {bound.reason}' if bound.reason else ''}.")
        return answer


def _answers_to(target: str, pod: Pod) -> bool:
    if target in (pod.name, str(pod), f"Pod/{pod}", f"Pod/{pod.name}", f"pod/{pod.name}"):
        return True
    owners = [pod.top.label, *([f"{pod.owner.kind}/{pod.owner.name}"] if pod.owner else [])]
    return any(target in (owner, owner.replace("/", f"/{pod.namespace}/", 1)) for owner in owners)


def _choose(target: str, pods: Iterable[Pod]) -> Pod | None:
    """Of an owner's pods, take the one that has been Pending longest, or else the newest."""
    found = [pod for pod in pods if _answers_to(target, pod)]
    if len(namespaces := sorted({pod.namespace for pod in found})) > 1:
        raise InputError(f"{target!r} is in several namespaces: {', '.join(namespaces)}. Name one.")
    pending = [pod for pod in found if not pod.node_name and pod.ended is None]
    return pending[0] if pending else found[-1] if found else None
