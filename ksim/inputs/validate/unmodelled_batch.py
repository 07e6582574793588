"""The fields of gangs, Volcano and Kueue that would change the outcome, and that ksim does not act on."""

from collections.abc import Iterator

from ksim.api.kubernetes.batch import QUEUE_NAME
from ksim.api.scenario.templates import Tree
from ksim.inputs.read import trees

_SYSTEMS = {
    "scheduling.k8s.io": "Kubernetes",
    "batch.volcano.sh": "Volcano",
    "scheduling.volcano.sh": "Volcano",
    "kueue.x-k8s.io": "Kueue",
}
# By system and kind: paths under `spec`, in which * stands for each item of a list.
_FIELDS = {
    ("Volcano", "Job"): (
        "policies",
        "tasks.*.policies",
        "tasks.*.minAvailable",
        "tasks.*.dependsOn",
        "tasks.*.partitionPolicy",
        "minSuccess",
        "networkTopology",
        "ttlSecondsAfterFinished",
        "volumes",
    ),
    ("Volcano", "PodGroup"): ("minTaskMember", "priorityClassName", "networkTopology", "subGroupPolicy"),
    ("Kubernetes", "PodGroup"): ("schedulingConstraints", "resourceClaims", "parentCompositePodGroupName"),
    ("Kubernetes", "Workload"): ("compositePodGroupTemplates",),
    ("Kueue", "ClusterQueue"): ("admissionChecks", "admissionChecksStrategy", "admissionScope"),
    ("Kueue", "LocalQueue"): ("fairSharing",),
    ("Kueue", "ResourceFlavor"): ("topologyName",),
}
_KUEUE_SETTINGS = (
    "waitForPodsReady",
    "admissionFairSharing",
    "manageJobsWithoutQueueName",
    "managedJobsNamespaceSelector",
    "resources",
    "featureGates",
    "integrations",
)
_MARKS = {
    "scheduling.volcano.sh/group-min-member": "Volcano's group-min-member annotation",
    "kueue.x-k8s.io/job-min-parallelism": "Kueue's partial admission",
    "kueue.x-k8s.io/elastic-job": "Kueue's resizing of elastic jobs",
    "kueue.x-k8s.io/max-exec-time-seconds": "Kueue's maximum execution time",
    "kueue.x-k8s.io/prebuilt-workload-name": "Kueue's prebuilt Workload",
    "kueue.x-k8s.io/pod-group-fast-admission": "Kueue's fast admission of pod groups",
    "kueue.x-k8s.io/podset-required-topology": "Kueue's topology-aware scheduling",
    "kueue.x-k8s.io/podset-preferred-topology": "Kueue's topology-aware scheduling",
}


def of_batch_object(tree: Tree) -> Iterator[str]:
    system = _SYSTEMS.get(str(tree.get("apiVersion")).partition("/")[0], "")
    for field in _FIELDS.get((system, tree["kind"]), ()):
        if _is_set(tree.get("spec"), field.split(".")):
            yield f"{system}'s `{field.replace('.*', '[]')}` is not modelled, and has no effect"
    if system == "" and tree["kind"] == "Job" and trees.get(tree, "spec", "scheduling"):
        yield "A Job's `scheduling` is not modelled. Name a PodGroup in its pods' `schedulingGroup`"
    if tree["kind"] == "Configuration":
        for field in _KUEUE_SETTINGS:
            if tree.get(field) and trees.get(tree, field, "enable") is not False:
                yield f"Kueue's setting `{field}` is not modelled, and has no effect"
    if tree["kind"] == "StatefulSet" and trees.get(tree, "metadata", "labels", QUEUE_NAME):
        yield "Kueue's queueing of a StatefulSet is not modelled, so its pods take no quota"
    for path in dict.fromkeys(((), *trees.pod_templates(tree))):
        for section in ("labels", "annotations"):
            marks = trees.get(tree, *path, "metadata", section) or ()
            yield from (f"{_MARKS[key]} is not modelled" for key in marks if key in _MARKS)


def _is_set(tree: object, path: list[str]) -> bool:
    if not path:
        return bool(tree)
    children = [item for _, item in trees.items(tree)] if path[0] == "*" else [trees.get(tree, path[0])]
    return any(_is_set(child, path[1:]) for child in children)
