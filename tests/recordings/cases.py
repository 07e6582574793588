"""From a seed: a few nodes with pods on them, and last the one pod that is to be placed."""

from tests import build
from tests.scheduler.parts import CLASSES, HOST, ZONE, config
from tests.storms.generator import Dice

APPS, TEAMS = ("web", "db", "cache"), ("red", "blue")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
THEMES = ("strategy", "peers", "crowded", "spread", "labels", "peers")
LASTING = [
    *CLASSES,
    *(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team, "labels": {"team": team}}}
        for team in TEAMS
    ),
]


def generate(seed):
    dice, theme = Dice(seed), THEMES[seed % len(THEMES)]
    nodes = [_node(dice, number, theme) for number in range(dice.randint(3, 6))]
    pods = []
    for node in nodes:
        left = node["status"]["allocatable"]["cpu"] * 1000
        for _ in range(6 if theme == "crowded" else dice.randint(0, 3)):
            if (cpu := dice.pick(500, 750, 1000, 1500)) <= left:
                left -= cpu
                pods.append(_bound_pod(dice, len(pods), f"{cpu}m", node["metadata"]["name"], theme))
    budgets = [_budget(dice)] if theme == "crowded" and dice.chance(0.6) else []
    configurations = [_configuration(dice)] if theme == "strategy" else []
    return [*configurations, *LASTING, *budgets, *nodes, *pods, _pending_pod(dice, theme)]


def _node(dice, number, theme):
    labels = dice.some(**{ZONE: (0.9, dice.pick("a", "b", "c"))}, disk=(0.6, dice.pick("ssd", "hdd")))
    taint = {"key": dice.pick("spot", "old"), "effect": dice.pick("NoSchedule", "PreferNoSchedule")}
    odds = 0.5 if theme == "labels" else 0.05
    spec = dice.some(taints=(odds, [taint]), unschedulable=(odds / 5, True))
    node = build.node(
        f"n{number}", dice.pick(2, 4, 6), dice.pick("8Gi", "12Gi", "32Gi"), None, labels, **spec
    )
    node["status"] |= dice.some(images=(odds, [{"names": ["app:1"], "sizeBytes": 700 * 2**20}]))
    return node


def _pod(dice, name, cpu, theme, odds, status=None, **spec):
    metadata = {"namespace": dice.pick("red", "red", "blue")}
    spec |= dice.some(affinity=(odds if theme == "peers" else 0.05, _peer_affinity(dice)))
    memory = dice.pick(None, "300Mi", "1Gi", "1300Mi")
    pod = build.pod(name, cpu, memory, None, {"app": dice.choice(APPS)}, metadata, status, **spec)
    pod["spec"]["containers"][0] |= dice.some(ports=(0.15, [{"containerPort": 80, "hostPort": 80}]))
    return pod


def _bound_pod(dice, number, cpu, node, theme):
    # No two start together, so that no choice of victims is a tie.
    status = {"phase": "Running", "startTime": f"2025-01-01T00:{number * 7 % 60:02}:00Z"}
    rank = dice.pick("low", "low", "fair", "mid")
    return _pod(dice, f"p{number}", cpu, theme, 0.3, status, nodeName=node, priorityClassName=rank)


def _pending_pod(dice, theme):
    spec = {"priorityClassName": dice.pick("fair", "mid", "high", "high")}
    if theme == "spread":
        spec["topologySpreadConstraints"] = [
            _spread(dice, key) for key in dice.sample([ZONE, HOST], dice.pick(1, 2))
        ]
    if theme == "labels":
        spec |= dice.some(tolerations=(0.4, [{"key": "spot", "operator": "Exists"}]))
        preferred = [{"weight": dice.randint(1, 100), "preference": _node_term(dice)} for _ in range(2)]
        required = dice.some(**{REQUIRED: (0.4, {"nodeSelectorTerms": [_node_term(dice)]})})
        spec["affinity"] = {"nodeAffinity": {PREFERRED: preferred} | required}
    cpu = dice.pick("1500m", 2, 3, 5) if theme == "crowded" else dice.pick("100m", "500m", 1)
    return _pod(dice, "pending", cpu, theme, 0.9, **spec)


def _node_term(dice):
    key, value = dice.pick((ZONE, "a"), (ZONE, "b"), ("disk", "ssd"))
    return {"matchExpressions": [{"key": key, "operator": dice.pick("In", "NotIn"), "values": [value]}]}


def _peer_affinity(dice):
    def term():
        team = dice.pick(
            *({"operator": how, "values": ["red"]} for how in ("In", "NotIn")), {"operator": "DoesNotExist"}
        )
        scope = dice.some(
            namespaceSelector=(0.5, {"matchExpressions": [{"key": "team", **team}]}),
            namespaces=(0.1, ["blue"]),
        )
        return {"topologyKey": dice.pick(ZONE, HOST), "labelSelector": _app(dice), **scope}

    def terms():
        preferred = [{"weight": dice.randint(1, 100), "podAffinityTerm": term()}]
        return dice.some(**{REQUIRED: (0.3, [term()]), PREFERRED: (0.6, preferred)})

    return {"podAffinity": terms(), "podAntiAffinity": terms()}


def _spread(dice, key):
    when = dice.pick("DoNotSchedule", "ScheduleAnyway")
    fields = dice.some(minDomains=(0.3 * (when == "DoNotSchedule"), 3), nodeTaintsPolicy=(0.3, "Honor"))
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": dice.sample(APPS, 2)}]}
    return {
        "topologyKey": key,
        "maxSkew": dice.pick(1, 1, 2),
        "whenUnsatisfiable": when,
        "labelSelector": selector,
        **fields,
    }


def _app(dice):
    return {"matchLabels": {"app": dice.choice(APPS)}}


def _budget(dice):
    budget = build.budget(dice.choice(APPS), minAvailable=1)
    budget["metadata"]["namespace"] = "red"
    return budget | {"status": {"disruptionsAllowed": dice.pick(0, 0, 1), "observedGeneration": 1}}


def _configuration(dice):
    resources = [{"name": name, "weight": dice.randint(1, 3)} for name in ("cpu", "memory")]
    strategy = {"type": dice.pick("LeastAllocated", "MostAllocated", *["RequestedToCapacityRatio"] * 2)}
    if strategy["type"] == "RequestedToCapacityRatio":
        shape = [{"utilization": at, "score": dice.randint(0, 10)} for at in (5, dice.randint(20, 70), 90)]
        strategy["requestedToCapacityRatio"] = {"shape": shape}
    arguments = {"scoringStrategy": strategy | {"resources": resources}}
    return config({"pluginConfig": [{"name": "NodeResourcesFit", "args": arguments}]})
