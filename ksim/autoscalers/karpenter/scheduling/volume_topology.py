"""What a pod's volumes ask of its node."""

from ksim.api.kubernetes.node import HOSTNAME
from ksim.api.kubernetes.storage import PersistentVolumeClaim
from ksim.autoscalers.karpenter.requirements import NORMALIZED, Requirement, Requirements, add, conflict
from ksim.cluster import volumes
from ksim.cluster.records import Pod
from ksim.cluster.store import Store

ANYWHERE = (Requirements(),)


def why_invalid(store: Store, pod: Pod) -> str | None:
    """Say why no new node could help with the pod's claims, if so."""
    for name in pod.template.rules.claims:
        record = store.get(PersistentVolumeClaim, pod.namespace, name)
        if record is None or record.obj.metadata.deletion_timestamp is not None:
            return f"its claim {name} {'is being deleted' if record else 'does not exist'}"
        claim = record.obj
        bound = volumes.is_bound(claim) and volumes.volume_of(store, claim) is not None
        if not bound and (claim.spec.volume_name or not volumes.waits_for_consumer(store, claim)):
            return f"its claim {name} {volumes.why_unbound(store, claim)}"
    return None


def volume_requirements(store: Store, pod: Pod) -> tuple[Requirements, ...]:
    """Return alternatives, of which a node must meet one."""
    alternatives: tuple[Requirements, ...] = ANYWHERE
    for claim in volumes.claims_of(store, pod):
        if terms := _of_claim(store, claim):
            pairs = [(known, term) for known in alternatives for term in terms]
            possible = [pair for pair in pairs if not conflict(*pair, frozenset(pair[1].by_key))]
            alternatives = tuple(add(*pair) for pair in possible or pairs)
    return alternatives


def _of_claim(store: Store, claim: PersistentVolumeClaim) -> list[Requirements]:
    if volume := volumes.volume_of(store, claim):
        required, local = volume.spec.node_affinity.required, volume.spec.local or volume.spec.host_path
        # A local volume's host would rule out every new node, so upstream passes over it.
        return [
            Requirements.of_expressions(part for part in term.on_labels if not local or part.key != HOSTNAME)
            for term in (required.node_selector_terms if required else ())
        ]
    kind = volumes.class_of(store, claim)
    return [
        Requirements.of(
            Requirement(NORMALIZED.get(part.key, part.key), frozenset(part.values))
            for part in term.match_label_expressions
        )
        for term in (kind.allowed_topologies if kind else ())
    ]
