"""Checks that names in one part of the input mean something in another."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ksim.api.base import as_written
from ksim.api.errors import InputError, suggest
from ksim.api.fields import FieldError, FieldPath
from ksim.api.kubernetes.batch import COMPLETION_INDEX
from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.reasons import OUT_OF, REASONS
from ksim.api.kubernetes.scheduling import SYSTEM_PRIORITIES, PriorityClass
from ksim.api.kubernetes.workloads import POD_INDEX, POD_NAME, REVISION, TEMPLATE_HASHES
from ksim.api.notes import Notes
from ksim.api.phrases import in_namespace
from ksim.api.scenario.arrivals import APP_LABEL, CLASS_LABEL
from ksim.api.scenario.data import TraceJobs
from ksim.api.scenario.expect import Expectation
from ksim.api.scenario.match import Match
from ksim.api.scenario.spec import ScenarioSpec
from ksim.api.scenario.templates import Tree
from ksim.api.scenario.usage import UsageSeries
from ksim.api.values.units import ObjectRef
from ksim.inputs.compose.objects import Loaded
from ksim.inputs.compose.owners import Owners
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document

_SET_BY_CONTROLLERS = (
    *(*TEMPLATE_HASHES, "scaledjob.keda.sh/name", REVISION, POD_INDEX, COMPLETION_INDEX),
    *("controller-uid", "batch.kubernetes.io/controller-uid", "volcano.sh/task-spec"),
)
_NAMED_AFTER_OWNER = (POD_NAME, "job-name", "batch.kubernetes.io/job-name", "volcano.sh/job-name")
_ANY = "*"
"""Stands for a label's value that is known only during the run. No label can have this value."""


class _PodMaker(NamedTuple):
    """A pod, or an object or a stream that will make pods."""

    owner: str
    namespace: str
    tree: Tree
    generated: bool = False
    """Its name will have more letters than `owner` shows."""

    def is_named(self, reference: ObjectRef) -> bool:
        owner = reference.owner[: len(self.owner)] if self.generated else reference.owner
        return owner == self.owner and reference.namespace in (None, self.namespace)

    @property
    def containers(self) -> list[str]:
        found = (item for at in trees.pod_templates(self.tree) for _, item in trees.containers(self.tree, at))
        return [str(trees.name_of(container)) for container in found]

    def may_name(self, name: str) -> bool:
        """Whether it, or a Job or a pod that it makes, may have this name."""
        own = self.owner.partition("/")[2], trees.get(self.tree, "metadata", "name")
        return self.generated or any(f"{name}-".startswith(f"{stem}-") for stem in own if stem)

    def values_of(self, key: str) -> Iterator[str]:
        """Yield the values that its pods may have for a label."""
        for at in trees.pod_templates(self.tree):
            value = trees.get(self.tree, *at, "metadata", "labels", key)
            if isinstance(value, dict) and "choice" not in value:
                yield _ANY
            elif value is not None:
                for option in value["choice"] if isinstance(value, dict) else [value]:
                    yield as_written(option)

    @property
    def label_keys(self) -> Iterator[str]:
        for at in trees.pod_templates(self.tree):
            yield from trees.get(self.tree, *at, "metadata", "labels") or ()


def check_references(
    scenario: Document,
    spec: ScenarioSpec,
    loaded: Loaded,
    usage: list[tuple[UsageSeries, str]],
    notes: Notes,
    traces: Mapping[str, TraceJobs],
) -> None:
    _check_unique_names(scenario)
    classes = {*SYSTEM_PRIORITIES, *_priority_classes(loaded)}
    _check_classes_of_objects(loaded, classes, notes)
    _check_classes_of_streams(scenario, spec, classes)
    matches = [(path, match) for path, match in _matches(spec, loaded) if match.model_fields_set]
    if matches or usage:
        makers = list(_pod_makers(spec, loaded, traces))
        by_owner: dict[str, list[_PodMaker]] = {}
        for maker in makers:
            by_owner.setdefault(maker.owner, []).append(maker)
        generated = [maker for maker in makers if maker.generated]

        def near(owner: ObjectRef | None) -> list[_PodMaker]:
            """Spare each of thousands of behaviours a search. With no such owner, all give the advice."""
            return [*by_owner[owner.owner], *generated] if owner and owner.owner in by_owner else makers

        for path, match in matches:
            with scenario.blamed(*path):
                _check_match(match, near(match.owner), classes)
        _check_usage(usage, near)
    for index, expectation in enumerate(spec.expect):
        with scenario.blamed("expect", index, "match"):
            _check_reason(expectation, loaded)


def _check_unique_names(scenario: Document) -> None:
    for section in ("nodePools", "arrivals", "events", "behaviors", "patches", "expect", "externalMetrics"):
        seen = set()
        for path, item in trees.items(scenario.tree, section):
            name = trees.name_of(item)
            if name is not None and name in seen:
                raise scenario.error(path, f"two items of `{section}` are named {name!r}. Rename one.")
            seen.add(name)


def check_default_class(loaded: Loaded) -> None:
    defaults = [(doc, item) for doc, item in loaded if type(item) is PriorityClass and item.global_default]
    if len(defaults) > 1 and not defaults[1][1].metadata.uid:
        message = f"{defaults[0][1].name!r} is the default already, and there can be only one. Remove this."
        raise defaults[1][0].error(("globalDefault",), message)


def _no_class(name: str, classes: set[str]) -> str:
    return f"the input has no PriorityClass {name!r}. Add it, or name another. {suggest(name, classes)}"


def _check_classes_of_objects(loaded: Loaded, classes: set[str], notes: Notes) -> None:
    for document, item in loaded:
        if type(item) is Pod:
            name = item.spec.priority_class_name
            if name and name not in classes:
                raise document.error(("spec", "priorityClassName"), _no_class(name, classes))
            continue
        for template in trees.pod_templates(document.tree):
            name = trees.get(document.tree, *template, "spec", "priorityClassName")
            if name and str(name) not in classes:
                notes.warn(
                    f"The input has no PriorityClass {name!r}, so new pods are refused for", document.label
                )


def _check_classes_of_streams(scenario: Document, spec: ScenarioSpec, classes: set[str]) -> None:
    for index, stream in enumerate(spec.arrivals):
        for key, name in stream.priority_classes.items():
            if name not in classes:
                raise scenario.error(("arrivals", index, "priorityClasses", key), _no_class(name, classes))
        for sample in stream.template.samples() if stream.template else ():
            pod, path = (
                (sample, ()) if isinstance(sample, Pod) else (sample.spec.template, ("spec", "template"))
            )
            if (name := pod.spec.priority_class_name) and name not in classes:
                field: FieldPath = ("arrivals", index, "template", *path, "spec", "priorityClassName")
                raise scenario.error(field, _no_class(name, classes))


def _priority_classes(loaded: Loaded) -> Iterator[str]:
    """A class that a dump lacks is made up from the priority in its pods."""
    for _, item in loaded:
        if type(item) is PriorityClass:
            yield item.name
        elif type(item) is Pod and item.metadata.uid and item.spec.priority is not None:
            yield from filter(None, [item.spec.priority_class_name])


def _matches(spec: ScenarioSpec, loaded: Loaded) -> Iterator[tuple[FieldPath, Match]]:
    for section in ("behaviors", "patches", "expect"):
        for index, item in enumerate(getattr(spec, section)):
            of_events = section == "expect" and item.metric.table == "events"
            if not (of_events and _has_events_of_its_own(item.match, loaded)):
                yield (section, index, "match"), item.match


def _has_events_of_its_own(match: Match, loaded: Loaded) -> bool:
    """Events are also about nodes, single pods, autoscalers and others that own no pod."""
    named = match.owner
    items = [item for _, item in loaded if match.namespace in (None, item.namespace)]
    if named is None or not (items or match.namespace is None):
        return False
    return named.kind in ("Node", "Pod") or any(named.matches(item.label, item.namespace) for item in items)


def _pod_makers(spec: ScenarioSpec, loaded: Loaded, traces: Mapping[str, TraceJobs]) -> Iterator[_PodMaker]:
    owners = Owners(item for _, item in loaded)
    for document, item in loaded:
        if type(item) is Pod or any(True for _ in trees.pod_templates(document.tree)):
            top = owners.top(item)
            yield _PodMaker(top, item.namespace, document.tree, generated=not item.name)
            if top.startswith("Node/"):
                yield _PodMaker(f"Pod/{item.name}", item.namespace, document.tree)
    for stream in spec.arrivals:
        if stream.template is None:
            apps, classes = traces[stream.name].app, traces[stream.name].service_class
            metadata = {"labels": {APP_LABEL: {"choice": set(apps)}, CLASS_LABEL: {"choice": set(classes)}}}
            yield _PodMaker(stream.owner, "default", stream.trace_pod("", "") | {"metadata": metadata})
        else:
            for namespace in dict.fromkeys(sample.namespace for sample in stream.template.samples()):
                yield _PodMaker(stream.owner, namespace, stream.template.raw)


def _narrow(
    makers: list[_PodMaker], owner: ObjectRef | None, namespace: str | None, container: str | None
) -> list[_PodMaker]:
    """Return those that are left, or raise a FieldError for the first condition that leaves no pod."""
    if owner is not None:
        known, makers = makers, [maker for maker in makers if maker.is_named(owner)]
        if not makers:
            names = {in_namespace(maker.owner, maker.namespace if owner.namespace else "") for maker in known}
            raise FieldError(("owner",), f"no pod has the owner {owner}. {suggest(str(owner), names)}")
    among = f" of {owner}" if owner else ""
    if namespace is not None:
        known, makers = makers, [maker for maker in makers if maker.namespace == namespace]
        if not makers:
            advice = suggest(namespace, {maker.namespace for maker in known})
            raise FieldError(("namespace",), f"no pod{among} is in the namespace {namespace!r}. {advice}")
    if container is not None and not any(container in maker.containers for maker in makers):
        advice = suggest(container, {name for maker in makers for name in maker.containers})
        raise FieldError(("container",), f"no pod{among} has a container {container!r}. {advice}")
    return makers


def _check_labels(labels: Mapping[str, str], makers: list[_PodMaker]) -> None:
    for key, value in labels.items():
        if key in _SET_BY_CONTROLLERS:
            continue
        if key in _NAMED_AFTER_OWNER and any(maker.may_name(value) for maker in makers):
            continue
        known, makers = makers, [maker for maker in makers if {value, _ANY} & {*maker.values_of(key)}]
        if not makers:
            values = {other for maker in known for other in maker.values_of(key)}
            keys = {other for maker in known for other in maker.label_keys}
            advice = suggest(value, values) if values else suggest(key, keys)
            raise FieldError(("labels", key), f"no pod that meets the rest has {key}={value}. {advice}")


def _check_reason(expectation: Expectation, loaded: Loaded) -> None:
    reason, table = expectation.match.reason, "events" if expectation.metric.table == "events" else "pods"
    if reason is None or (reason.startswith(OUT_OF) and "/" in reason):
        return
    known = set(REASONS[table])
    if table == "pods":
        known.update(item.status.reason for _, item in loaded if type(item) is Pod and item.status.reason)
    if reason not in known:
        advice = suggest(reason, known)
        if table == "pods" and reason in REASONS["events"]:
            advice = "Events have it: write `metric: events.count`."
        elif reason in REASONS["pods"]:
            advice = "Pods have it: write `metric: pods.count`."
        raise FieldError(("reason",), f"ksim gives {table} no reason {reason!r}. {advice}")


def _check_match(match: Match, makers: list[_PodMaker], classes: set[str]) -> None:
    _check_labels(match.labels, _narrow(makers, match.owner, match.namespace, match.container))
    if match.priority_class and match.priority_class not in classes:
        raise FieldError(("priorityClass",), _no_class(match.priority_class, classes))


def _check_usage(usage: list[tuple[UsageSeries, str]], near: Callable[[ObjectRef], list[_PodMaker]]) -> None:
    for series, where in usage:
        kind, _, name = series.owner.partition("/")
        try:
            _narrow(near(owner := ObjectRef(kind, name)), owner, series.namespace, series.container)
        except FieldError as error:
            raise InputError(f"{where}: column {error.path[0]}: {error}") from None
