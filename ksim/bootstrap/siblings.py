"""Makes new pods like their siblings in a dump: with their injected sidecars, and their faults."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ksim.api.kubernetes import pod as api
from ksim.api.kubernetes.selectors import Selector
from ksim.api.kubernetes.workloads import REVISION, TEMPLATE_HASHES, Workload
from ksim.bootstrap.stand_ins import birth, is_active
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Record
from ksim.cluster.rules import Rules
from ksim.cluster.size import Fault, containers_of
from ksim.cluster.template import Template


class _Injection(NamedTuple):
    owner: str
    selector: Selector
    main: str
    """The name of the template's first container."""
    sibling: api.PodSpec
    added: frozenset[str]


class _BrokenRevision(NamedTuple):
    selector: Selector
    revision: str | None
    specs: tuple[api.PodSpec, ...]
    """Of its templates. `kubectl rollout restart` keeps the spec, and so mends nothing."""
    faults: Mapping[str, Fault]


class Siblings:
    """Stands in for the cluster's mutating webhooks."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._injections: dict[str, list[_Injection]] = defaultdict(list)
        self._broken: dict[str, list[_BrokenRevision]] = defaultdict(list)
        self._resized: dict[str, None] = {}

    def learn(self, owner: Record[Any], pods: Sequence[api.Pod], faults: Sequence[dict[str, Fault]]) -> None:
        """Look at one owner's pods, each with its faults. A later revision overrides an earlier one."""
        template = _template_of(owner)
        if template is None:
            return
        revision = _revision(template.metadata.labels)
        current = [
            (pod, pod_faults)
            for pod, pod_faults in zip(pods, faults, strict=True)
            if pod.metadata.uid and is_active(pod) and revision in (None, _revision(pod.metadata.labels))
        ]
        if current:
            self._learn_injection(owner, template.spec, max((pod for pod, _ in current), key=birth).spec)
            self._learn_faults(
                owner,
                template,
                [found for pod, found in current if _has_images(owner, template.spec, pod.spec)],
            )

    def _learn_injection(self, owner: Record[Any], written: api.PodSpec, stored: api.PodSpec) -> None:
        asked = {container.name: container.requests for container in containers_of(written)}
        found = {container.name: container.requests for container in containers_of(stored)}
        if added := frozenset(found.keys() - asked.keys()):
            injection = _Injection(
                owner.top.label, _selector(owner), written.containers[0].name, stored, added
            )
            self._injections[owner.namespace].append(injection)
        if any(not asked[name].items() <= found[name].items() for name in asked if name in found):
            self._resized[owner.top.label] = None

    def _learn_faults(
        self, owner: Record[Any], template: api.PodTemplateSpec, faults: list[dict[str, Fault]]
    ) -> None:
        """Siblings that run show that a crash is not the revision's. They may just have the image, though."""
        broken = [pod_faults for pod_faults in faults if pod_faults]
        if 2 * len(broken) < len(faults):
            broken = [
                by_container
                for by_container in broken
                if any(fault.reason == "ImagePullBackOff" for fault in by_container.values())
            ]
        if broken:
            specs = [template.spec]
            parent = _template_of(owner.owner) if owner.owner else None
            if parent and getattr(parent, "digest", None) == getattr(template, "digest", ""):
                specs.append(parent.spec)
            revision = _revision(template.metadata.labels)
            self._broken[owner.namespace].append(
                _BrokenRevision(_selector(owner), revision, (*specs,), broken[0])
            )

    def install(self) -> None:
        if self._injections or self._broken:
            self._cluster.admission.mutators.append(self._mutate)
        for label in self._resized:
            self._cluster.warn(
                "Pods have other requests than their template, as when a webhook or a VerticalPodAutoscaler "
                "changes them, and new pods follow the template",
                label,
            )

    def _mutate(self, template: Template) -> Template:
        rules = template.rules
        for injection in reversed(self._injections.get(rules.namespace, ())):
            if injection.selector.matches(rules.labels) and not _opts_out(rules):
                template = self._inject(template, injection)
                break
        for broken in self._broken.get(rules.namespace, ()):
            same = any(rules.spec is spec for spec in broken.specs)
            if broken.selector.matches(rules.labels) and (
                same or broken.revision == (_revision(rules.labels) or "")
            ):
                return Template(replace(template.rules), template.size.with_faults(broken.faults))
        return template

    def _inject(self, template: Template, injection: _Injection) -> Template:
        spec, sibling = template.rules.spec, injection.sibling
        own = {container.name: container for container in template.size.containers}
        added = injection.added - own.keys()
        if not added or injection.main not in own:
            return template
        self._cluster.assume(
            "New pods get the containers that were injected into their siblings",
            "the dump's pods",
            "give the template a container of the same name",
            f"{injection.owner} ({', '.join(sorted(added))})",
        )
        spec = spec.model_copy(
            update={
                "init_containers": _merged(spec.init_containers, sibling.init_containers, added),
                "containers": _merged(spec.containers, sibling.containers, added),
            }
        )
        containers = tuple(own.get(container.name, container) for container in containers_of(spec))
        return Template(replace(template.rules, spec=spec), template.size.with_containers(containers))


def _template_of(owner: Record[Any]) -> api.PodTemplateSpec | None:
    spec = getattr(owner.obj, "spec", None)
    job = getattr(spec, "job_template", None)
    template = getattr(job.spec if job else spec, "template", None)
    return template if isinstance(template, api.PodTemplateSpec) else None


def _has_images(owner: Record[Any], written: api.PodSpec, stored: api.PodSpec) -> bool:
    """A ReplicaSet's pods are of its template. Another owner's template may have been mended since."""
    images = {container.name: container.image for container in stored.containers}
    same = all(images.get(container.name, "").endswith(container.image) for container in written.containers)
    return same or owner.kind == "ReplicaSet"


def _selector(owner: Record[Any]) -> Selector:
    """Return what the pods of all its revisions have in common."""
    top = owner.owner if owner.owner and _template_of(owner.owner) else owner
    template = _template_of(top)
    assert template is not None
    if isinstance(top.obj, Workload) and top.selector:
        return top.selector
    labels = template.metadata.labels
    return Selector.of({key: labels[key] for key in labels if not key.endswith("controller-uid")})


def _revision(labels: Mapping[str, str]) -> str | None:
    return next((labels[key] for key in (*TEMPLATE_HASHES, REVISION) if key in labels), None)


def _opts_out(rules: Rules) -> bool:
    """As with `sidecar.istio.io/inject` and `linkerd.io/inject`."""
    marks = (*rules.labels.items(), *rules.annotations.items())
    return any(key.endswith("/inject") and value in ("false", "disabled") for key, value in marks)


def _merged(
    own: tuple[api.Container, ...], stored: tuple[api.Container, ...], added: frozenset[str]
) -> tuple[api.Container, ...]:
    merged = list(own)
    for place, container in enumerate(stored):
        if container.name in added:
            merged.insert(place, container)
    return tuple(merged)
