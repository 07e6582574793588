"""Whether the nodes of two pools are alike enough for `balanceSimilarNodeGroups`."""

from ksim.api.kubernetes.node import BETA_REGION, HOSTNAME, REGION
from ksim.api.scenario.autoscaler_settings import AutoscalerSettings
from ksim.api.values.quantity import MEMORY
from ksim.autoscalers.cluster_autoscaler.simulator import NodeTemplate

_OWN_TO_A_GROUP = (
    HOSTNAME,
    REGION,
    BETA_REGION,
    "agentpool",
    "alpha.eksctl.io/instance-id",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kops.k8s.io/instancegroup",
    "kubernetes.azure.com/agentpool",
)


def is_node_info_similar(template: NodeTemplate, other: NodeTemplate, settings: AutoscalerSettings) -> bool:
    first, second = template.node, other.node
    return _labels(template) == _labels(other) and all(
        _near(
            first.capacity[name], second.capacity[name], settings.memory_difference_ratio * (name == MEMORY)
        )
        and _near(
            first.allocatable[name], second.allocatable[name], settings.max_allocatable_difference_ratio
        )
        and _near(template.free(name), other.free(name), settings.max_free_difference_ratio)
        for name in first.capacity | second.capacity
    )


def _labels(template: NodeTemplate) -> dict[str, str]:
    labels = template.node.labels
    return {
        key: value
        for key, value in labels.items()
        if key not in _OWN_TO_A_GROUP and not key.endswith(("/zone", "/zone-id"))
    }


def _near(first: int, other: int, ratio: float) -> bool:
    return abs(first - other) <= ratio * max(first, other)
