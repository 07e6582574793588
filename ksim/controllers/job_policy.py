"""A Job's podFailurePolicy and successPolicy."""

from collections.abc import Container, Iterator

from ksim.api.kubernetes.batch import OnExitCodes, PodFailurePolicy, SuccessPolicy, parse_indexes
from ksim.cluster.records import Pod


def failure_action(policy: PodFailurePolicy | None, pod: Pod) -> tuple[str, str]:
    """Return the action of the first rule that matches a failed pod, and upstream's message."""
    for number, rule in enumerate(policy.rules if policy else ()):
        matching = f"matching {rule.action} rule at index {number}"
        if rule.on_exit_codes is not None:
            for container, code in _matching_exits(rule.on_exit_codes, pod):
                return (
                    rule.action,
                    f"Container {container} for pod {pod} failed with exit code {code} {matching}",
                )
        for condition in rule.on_pod_conditions:
            if _has_condition(pod, condition.type, condition.status.capitalize()):
                return rule.action, f"Pod {pod} has condition {condition.type} {matching}"
    return "Count", ""


def _matching_exits(rule: OnExitCodes, pod: Pod) -> Iterator[tuple[str, int]]:
    for container, code in (pod.exit_codes or {}).items():
        if (
            code
            and rule.container_name in ("", container)
            and (code in rule.values) == (rule.operator == "In")
        ):
            yield container, code


def _has_condition(pod: Pod, kind: str, status: str) -> bool:
    if kind == "DisruptionTarget":
        return status == "True" and pod.disruption is not None
    if kind == "PodScheduled":
        return status == str(bool(pod.node_name))
    return kind in ("Ready", "ContainersReady") and status == "False" and bool(pod.node_name)


class SuccessRules:
    """Counts successes against each rule of a successPolicy."""

    def __init__(self, policy: SuccessPolicy) -> None:
        self._ranges = [
            None if rule.succeeded_indexes is None else parse_indexes(rule.succeeded_indexes)
            for rule in policy.rules
        ]
        self._missing = [
            rule.succeeded_count or sum(map(len, ranges or ()))
            for rule, ranges in zip(policy.rules, self._ranges, strict=True)
        ]

    def add(self, index: int) -> None:
        for number, ranges in enumerate(self._ranges):
            if ranges is None or _within(index, ranges):
                self._missing[number] -= 1

    @property
    def met(self) -> bool:
        return min(self._missing) <= 0


def _within(index: int, ranges: tuple[Container[int], ...]) -> bool:
    return any(index in span for span in ranges)
