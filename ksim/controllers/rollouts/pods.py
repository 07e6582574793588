"""What a Rollout does to pods without making a new revision."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ksim.api.kubernetes.node import HOSTNAME
from ksim.api.kubernetes.placement import Affinity, PodAffinity, PodAffinityTerm, WeightedPodAffinityTerm
from ksim.api.kubernetes.rollouts import AntiAffinity, Rollout
from ksim.api.kubernetes.selectors import LabelSelector
from ksim.api.kubernetes.workloads import PodTemplate, ReplicaSet
from ksim.cluster.apiserver.edits import with_spec
from ksim.cluster.cluster import Cluster
from ksim.cluster.eviction import evict
from ksim.cluster.records import Record
from ksim.cluster.template import Template
from ksim.controllers.revisions import Revision


def with_anti_affinity(template: PodTemplate, rule: AntiAffinity, stable_hash: str) -> PodTemplate:
    """Keep new pods off the nodes of the stable ones."""
    stable = LabelSelector(match_labels={Rollout.hash_label: stable_hash})
    term = PodAffinityTerm(topology_key=HOSTNAME, label_selector=stable)
    affinity = template.spec.affinity or Affinity()
    terms = affinity.pod_anti_affinity or PodAffinity()
    if rule.preferred:
        weighted = WeightedPodAffinityTerm(weight=rule.preferred.weight, pod_affinity_term=term)
        terms = terms.model_copy(update={"preferred": (*terms.preferred, weighted)})
    else:
        terms = terms.model_copy(update={"required": (*terms.required, term)})
    affinity = affinity.model_copy(update={"pod_anti_affinity": terms})
    return template.model_copy(update={"spec": template.spec.model_copy(update={"affinity": affinity})})


def relabel(
    cluster: Cluster, record: Record[ReplicaSet], old: Mapping[str, str], new: Mapping[str, str]
) -> None:
    """Exchange the ephemeral labels of a ReplicaSet's template and pods."""

    def exchanged(labels: Mapping[str, str]) -> dict[str, str]:
        return {key: value for key, value in labels.items() if key not in old} | dict(new)

    if old or new:
        template = record.obj.spec.template
        metadata = template.metadata.model_copy(update={"labels": exchanged(template.metadata.labels)})
        cluster.store.apply(
            with_spec(record.obj, template=template.model_copy(update={"metadata": metadata}))
        )
        for pod in [pod for pod in record.pods if pod.active]:
            rules = replace(pod.template.rules, labels=exchanged(pod.labels))
            cluster.update_pod(pod, Template(rules, pod.template.size))


def evict_older(
    cluster: Cluster, revisions: Sequence[Revision], than: float, replicas: int, unavailable: int
) -> bool:
    """Evict as many as may be unavailable, and at least one. Return whether there were any."""
    wanted = max(replicas, sum(revision.replicas for revision in revisions))
    spare = sum(revision.available for revision in revisions) - wanted + max(unavailable, 1)
    older = [pod for revision in revisions for pod in revision.pods.active if pod.created < than]
    for pod in older:
        if spare > 0 and evict(cluster, pod) is None:
            spare -= 1
    return bool(older)
