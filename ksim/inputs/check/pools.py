"""How the Scenario's pools, Karpenter's NodePools and the events that name either go together."""

from ksim.api.errors import suggest
from ksim.api.kubernetes.karpenter import NODE_POOL, NodePool
from ksim.api.kubernetes.node import Node
from ksim.api.notes import Notes
from ksim.api.scenario.spec import ScenarioSpec
from ksim.inputs.compose.objects import Loaded
from ksim.inputs.read.documents import Document


def check_pools(scenario: Document, spec: ScenarioSpec, loaded: Loaded, notes: Notes) -> None:
    own = [pool.name for pool in spec.node_pools]
    karpenters = [obj.name for _, obj in loaded if type(obj) is NodePool]
    for index, fixed in enumerate(own):
        if fixed in karpenters:
            raise scenario.error(
                ("nodePools", index, "name"), "a NodePool has this name too. Rename this pool."
            )
    for index, event in enumerate(spec.events):
        path, name = ("events", index, "nodes", "pool"), event.choice.pool
        if name is not None and name not in (*own, *karpenters):
            raise scenario.error(path, f"no pool is named {name!r}. {suggest(name, (*own, *karpenters))}")
        if event.do == "add" and name in karpenters:
            raise scenario.error(path, "Karpenter alone adds nodes to a NodePool. Name one of `nodePools`.")
    adopted = [pool.adopt for pool in spec.node_pools if pool.adopt is not None]
    for labels in (obj.metadata.labels for _, obj in loaded if type(obj) is Node):
        orphaned = NODE_POOL in labels and labels[NODE_POOL] not in karpenters
        if orphaned and not any(wanted.items() <= labels.items() for wanted in adopted):
            notes.warn(
                "The input has Karpenter's nodes but not their NodePool, so nothing adds or removes any",
                labels[NODE_POOL],
                "Add the output of `kubectl get nodepools,nodeclaims,ec2nodeclasses -o yaml`.",
            )
