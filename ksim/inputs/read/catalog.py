"""Decides what a document is: a kind to model, one to skip, one to warn of, or a mistake."""

import re
from pathlib import Path

from ksim.api.base import KubeObject
from ksim.api.kubernetes.config_map import PRIORITY_EXPANDER, ConfigMap
from ksim.api.kubernetes.kinds import KINDS
from ksim.api.notes import Notes
from ksim.api.phrases import nearest
from ksim.api.scenario.templates import Tree
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document

_OWN_GROUPS = ("", "apps", "autoscaling", "batch", "extensions", "policy", "scheduling.k8s.io", "ksim")
_NAMESAKES = ("PodTemplate", "ServiceAccount", "PodSecurityPolicy")
_PLURALS = {
    **{
        f"{kind}{'es' if kind.endswith('s') else 's'}".lower(): (group, kind)
        for group, kind in reversed(KINDS)
    },
    "pvcs": ("", "PersistentVolumeClaim"),
    "pvs": ("", "PersistentVolume"),
    "events": ("", "Event"),
}
# What older clusters served. They fill in every default, so their dumps read as the present version.
_FORMER_VERSIONS = {
    **dict.fromkeys(("extensions/v1beta1", "apps/v1beta1", "apps/v1beta2"), "apps"),
    **dict.fromkeys(("scheduling.k8s.io/v1alpha1", "scheduling.k8s.io/v1beta1"), "scheduling.k8s.io"),
    **dict.fromkeys(("batch/v1beta1", "batch/v2alpha1"), "batch"),
    "autoscaling/v2beta2": "autoscaling",
    "policy/v1beta1": "policy",
    "node.k8s.io/v1beta1": "node.k8s.io",
    "storage.k8s.io/v1beta1": "storage.k8s.io",
}
_MAKES_PODS = "would make pods through a controller that ksim does not run, so they are left out"
_EFFECT_OF_GROUP = {
    "karpenter.sh": "is a part of Karpenter that is not modelled",
    "karpenter.k8s.aws": "is a part of Karpenter that is not modelled",
    "karpenter.azure.com": "is not read, so NodePools buy from the Scenario's `cloud` or the dump's types",
    "resource.k8s.io": "is for dynamic resource allocation, which is not modelled",
    "autoscaling.k8s.io": "would resize pods, which is not modelled. Use `patches` to try its values",
    "autoscaling.x-k8s.io": "would add nodes, which is not modelled",
    "http.keda.sh": "would scale a workload on requests, which is not modelled",
    "descheduler": "would evict pods, which is not modelled",
    "kueue.x-k8s.io": "is a part of Kueue that is not modelled",
    "scheduling.volcano.sh": "is a part of Volcano that is not modelled",
    "scheduling.x-k8s.io": "is for a scheduler plugin that is not modelled",
    "kubelet.config.k8s.io": "is not read. Put its fields in the Scenario's `kubelet` section",
    "kustomize.config.k8s.io": "is not followed. Pipe `kubectl kustomize` into ksim",
    "helm.toolkit.fluxcd.io": "is not rendered. Pipe `helm template` into ksim",
    "helm.cattle.io": "is not rendered. Pipe `helm template` into ksim",
    "cluster.x-k8s.io": "would make nodes, which is not modelled. Describe them as `nodePools`",
}
_EFFECT_OF_KIND = {
    "CSIStorageCapacity": "is not modelled: every zone has room for every volume",
    "MutatingAdmissionPolicy": "could change pods as they are created, which is not modelled",
    **dict.fromkeys(
        ("Prometheus", "PrometheusAgent", "Alertmanager", "ThanosRuler", "Application", "ApplicationSet"),
        _MAKES_PODS,
    ),
    **dict.fromkeys(("PipelineRun", "TaskRun", "Workflow", "CronWorkflow", "InferenceService"), _MAKES_PODS),
}
_ANALYSES = ("AnalysisTemplate", "ClusterAnalysisTemplate", "AnalysisRun")
"""Argo's. A Rollout that uses one says that it is taken to pass."""
_SIGNS_OF_PODS = frozenset(
    (
        "containers",
        "replicas",
        "instances",
        "numberOfInstances",
        "nodeSets",
        "podTemplate",
        "podSpec",
        "image",
    )
)


def api_version_of(group: str, kind: str) -> str:
    return f"{group}/{KINDS[group, kind].versions[0]}".lstrip("/")


def type_by_path(tree: Tree, path: Path) -> Tree | None:
    """Older dumps and support bundles name no kinds, but call a file or its folder `pods` or `nodes`."""
    if trees.get(tree, "metadata", "uid"):
        link = str(trees.get(tree, "metadata", "selfLink")).split("/")[-2:-1]
        for name in link or (path.parent.name, path.name.partition(".")[0]):
            if known := _PLURALS.get(re.sub(r"[-_]", "", name)):
                return {"apiVersion": api_version_of(*known) if known in KINDS else "v1", "kind": known[1]}
    return None


def model_for(document: Document, notes: Notes) -> type[KubeObject] | None:
    """Return the model of a document, or None if it is skipped."""
    tree = document.tree
    kind, api_version = tree["kind"], tree.get("apiVersion")
    group, _, version = api_version.rpartition("/") if isinstance(api_version, str) else ("", "", None)
    known = KINDS.get((group, kind))
    if known is not None and version in known.versions:
        skipped = known.model is ConfigMap and trees.get(tree, "metadata", "name") != PRIORITY_EXPANDER
        return None if skipped else known.model
    if (successor := _FORMER_VERSIONS.get(str(api_version)), kind) in KINDS and _is_from_a_cluster(tree):
        assert successor is not None
        document.tree = tree | {"apiVersion": api_version_of(successor, kind)}
        notes.warn(
            "Objects from an older cluster are read as Kubernetes 1.34 would", f"{kind} ({api_version})"
        )
        return KINDS[successor, kind].model
    if kind == "Template" and tree.get("objects"):
        notes.warn("An OpenShift Template is not processed", document.label, "Pipe `oc process` into ksim.")
    elif kind == "DeploymentConfig":
        notes.warn(f"{kind} (apps.openshift.io) {_MAKES_PODS}", document.label)
    elif known is not None or group in _OWN_GROUPS or _is_misspelt(group, kind):
        _refuse_slip(document, group if known else None)
        if kind not in _NAMESAKES and _has_sign_of_pods(tree.get("spec"), 6):
            notes.warn("Objects of a kind that Kubernetes does not have are skipped", document.label)
    elif effect := _EFFECT_OF_GROUP.get(group) or _effect_of(tree, group):
        notes.warn(f"{kind} ({group}) {effect}", document.label)
    return None


def _is_from_a_cluster(tree: Tree) -> bool:
    """Some exports strip the uid, but the server's defaults stay."""
    filled_in = trees.get(tree, "spec", "template", "spec", "containers", 0, "terminationMessagePath")
    return bool(trees.get(tree, "metadata", "uid") or (filled_in and trees.get(tree, "spec", "selector")))


def _is_misspelt(group: str, kind: str) -> bool:
    """The group of a custom kind always has a dot."""
    return "." not in group and any(kind == known for _, known in KINDS)


def _refuse_slip(document: Document, group: str | None) -> None:
    """Refuse a modelled kind that is misspelt, or is under the wrong API version."""
    kind, api_version = document.tree["kind"], document.tree.get("apiVersion")
    groups = {name: its_group for its_group, name in reversed(KINDS)}
    if kind in groups:
        right = api_version_of(groups[kind] if group is None else group, kind)
        if api_version is None:
            raise document.error((), f"`apiVersion` is missing. Write `apiVersion: {right}`.")
        raise document.error(
            ("apiVersion",), f"{api_version} is not served for {kind} in 1.34. Write {right}."
        )
    meant = nearest(kind, (*groups, "Scenario"), cutoff=0.8)
    if meant and kind not in _NAMESAKES:
        raise document.error(("kind",), f"there is no kind {kind!r}. Did you mean {meant!r}?")
    if str(api_version).startswith("ksim/"):
        raise document.error(("kind",), f"ksim has no kind {kind!r}. Write Scenario.")


def _effect_of(tree: Tree, group: str) -> str | None:
    if tree["kind"] in _ANALYSES:
        return None
    if tree["kind"] == "MutatingWebhookConfiguration":
        rules = (
            rule for at, _ in trees.items(tree, "webhooks") for _, rule in trees.items(tree, *at, "rules")
        )
        if any(name == "pods" for rule in rules for _, name in trees.items(rule, "resources")):
            return "could change pods as they are created, which is not modelled. Put its edits in `patches`"
    if tree["kind"] in _EFFECT_OF_KIND:
        return _EFFECT_OF_KIND[tree["kind"]]
    return _MAKES_PODS if not group.endswith(".k8s.io") and _has_sign_of_pods(tree.get("spec"), 6) else None


def _has_sign_of_pods(tree: object, depth: int) -> bool:
    if depth == 0 or not isinstance(tree, dict | list):
        return False
    if isinstance(tree, dict) and not _SIGNS_OF_PODS.isdisjoint(tree):
        return True
    return any(
        _has_sign_of_pods(child, depth - 1) for child in (tree.values() if isinstance(tree, dict) else tree)
    )
