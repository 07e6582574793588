"""Short ways to write Karpenter's objects, and a small cloud whose prices are easy to add up."""

import polars as pl

from tests import build

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
CAPACITY, TYPE = "karpenter.sh/capacity-type", "node.kubernetes.io/instance-type"
PROTECTED = {"karpenter.sh/do-not-disrupt": "true"}
READY = 1 + 30
"""A batch closes a second after its last pod, and a node takes 30 s."""


def machine(cores, cost=None, name=None, zones=("a",), **fields):
    """Larger ones cost a little less for each core, and spot a third of that."""
    cost = cost or 0.05 * cores + 0.01
    fields = {"capacity": {"cpu": cores, "memory": f"{4 * cores}Gi"}, "zones": list(zones), **fields}
    return {"name": name or f"m{cores}", "hourlyCost": {"on-demand": cost, "spot": cost / 3}, **fields}


def cloud(*types, zones=("a",)):
    return {"provisionTime": 30, "instanceTypes": list(types) or [machine(n, zones=zones) for n in (2, 4, 8)]}


def need(key, *values, operator="In", **fields):
    return {"key": key, "operator": operator, "values": list(values), **fields}


def node_pool(*requirements, name="main", spot=False, labels=None, node=None, **spec):
    """`node` has more fields for the template's spec."""
    capacity = [] if spot else [need(CAPACITY, "on-demand")]
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    node = {"nodeClassRef": reference, "requirements": [*capacity, *requirements], **(node or {})}
    spec = {"template": {"metadata": {"labels": labels or {}}, "spec": node}, **spec}
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}


def node_class(**spec):
    head = {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass"}
    return {**head, "metadata": {"name": "default"}, "spec": spec}


def apart(name, key=HOST, soft=False):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": name}}}
    if soft:
        weighted = [{"weight": 1, "podAffinityTerm": term}]
        return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": weighted}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def spread(name, key=ZONE, when="DoNotSchedule"):
    own = {"matchLabels": {"app": name}}
    return [{"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": when, "labelSelector": own}]


def scale(at, replicas, name="web"):
    return {"at": at, "do": "scale", "target": f"Deployment/{name}", "replicas": replicas}


def inputs(*objects, **fields):
    """As in any real cluster, there is a node for Karpenter itself. It takes no other pod."""
    system = build.pool("system", taints=[{"key": "system", "effect": "NoSchedule"}])
    usual = {"cloud": cloud(), "nodePools": [system], "behaviors": [{"shutdown": 0}], "duration": "20m"}
    return [*objects, build.scenario(**usual | fields)]


def run(*objects, **fields):
    *objects, given = inputs(*objects, **fields)
    return build.run(*objects, **{key: value for key, value in given.items() if value is not None})


def nodes(result, *columns):
    """Return these columns of Karpenter's nodes, in the order in which they came."""
    rows = result.nodes.filter(pl.col("pool") != "system").select(columns).rows()
    return [row[0] for row in rows] if len(columns) == 1 else rows


def stuck(result):
    return " ".join(f"{entry['what']}: {entry['why']}" for entry in result.summary["stuck"])
