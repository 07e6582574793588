"""Runs a user's plugin, so that an exception or an impossible answer names it, the pod and the time."""

import math
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from ksim.api.errors import PluginError
from ksim.cluster.records import Node, Pod
from ksim.scheduler.framework.builtin import BuiltIn, On
from ksim.scheduler.framework.interface import (
    MAX_NODE_SCORE,
    Answer,
    Delay,
    Only,
    Plugin,
    Preemption,
    Reads,
    Rejection,
    Scores,
    Wait,
    overrides,
)
from ksim.scheduler.framework.nodes import NodeInfo, Nodes

T = TypeVar("T")
_Ask = Callable[[Pod, NodeInfo], object]

_SHOWN = 80
_WAKES_ON = {Reads.NODE_LABELS: On.NODE, Reads.NODE_LOAD: On.NODE | On.POD_GONE | On.POD_BOUND}
_ALL_IT_SEES = On.ANY & ~On.STORAGE


def plugin_error(name: str, pod: Pod, now: float, fault: str) -> PluginError:
    return PluginError(f"Plugin {name}, for pod {pod} at {now:.12g}s: {fault}")


def raised(error: BaseException) -> str:
    """Say what was raised, and at which line of the plugin's file."""
    package = __file__.rpartition("scheduler")[0]
    frames = traceback.extract_tb(error.__traceback__)
    files = [frame.filename for frame in frames if not frame.filename.startswith(package)]
    own = [frame for frame in frames if [frame.filename] == files[:1]]
    where = f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
    return f"raised {type(error).__name__}: {error}{where}"


class Guarded(BuiltIn):
    """Gives a user's plugin the shape of a built-in one. It trusts only what `reads` declares."""

    in_tree = False

    def __init__(self, inner: Plugin) -> None:
        self.inner = inner
        self.reads = inner.reads
        self._by_node = {step for step in ("filter", "score") if not overrides(type(inner), f"{step}_nodes")}
        self.wakes_on = _WAKES_ON.get(inner.reads, _ALL_IT_SEES)
        self._asking: Pod
        self._first_key: Any = None

    def queue_key(self, pod: Pod) -> Any:
        key = self._call("queue_key", pod)
        self._first_key = key if self._first_key is None else self._first_key
        try:
            ordered = sorted([key, self._first_key]) and key == key
        except (TypeError, ValueError):
            ordered = False
        if not ordered:
            raise self._nonsense("queue_key", pod, key, "a number or a tuple, of one shape for all pods")
        return key

    def pre_enqueue(self, pod: Pod) -> str | None:
        return self._reason("pre_enqueue", pod, self._call("pre_enqueue", pod))

    def pre_filter(self, pod: Pod, nodes: Nodes) -> str | Only | None:
        answer = self._call("pre_filter", pod, nodes)
        if isinstance(answer, Only) and not isinstance(answer.names, str):
            return Only(self._guard("pre_filter", pod, lambda: [str(name) for name in answer.names]))
        return self._reason("pre_filter", pod, answer, "None, a reason, or Only with a list of names")

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        if "filter" in self._by_node:
            reasons = self._each("filter", pod, nodes, self._filter_one, np.object_)
            return [
                Rejection(reasons == why, why, not self.is_static) for why in dict.fromkeys(reasons) if why
            ]

        def collect() -> list[object]:
            answer = self.inner.filter_nodes(pod, nodes)
            return [answer] if isinstance(answer, Rejection | np.ndarray) else list(answer or ())

        return [self._rejection(pod, nodes, given) for given in self._guard("filter_nodes", pod, collect)]

    def post_filter(self, pod: Pod, cluster: Any) -> Preemption | None:
        answer = self._call("post_filter", pod, cluster)
        if answer is None:
            return None
        if isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], list | tuple):
            node, victims = answer
            if isinstance(node, NodeInfo) and all(isinstance(victim, Pod) for victim in victims):
                return Preemption(node, victims)
        raise self._nonsense("post_filter", pod, answer, "None or Preemption(node, [victims])")

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        self._call("pre_score", pod, nodes)
        if "score" in self._by_node:
            raw = self._each("score", pod, nodes, self._score_one, np.int64)
        elif (raw := self._call("score_nodes", pod, nodes)) is None:
            return None
        scores = self._integers("score_nodes", pod, nodes, raw)
        scores = self._integers("normalize_score", pod, nodes, self._call("normalize_score", pod, scores))
        if scores.min() < 0 or scores.max() > MAX_NODE_SCORE:
            position = int(((scores < 0) | (scores > MAX_NODE_SCORE)).argmax())
            raise self._error(
                pod,
                f"it scored {nodes.node(position)} {scores[position]}. "
                "Keep scores from 0 to 100, or scale them in normalize_score.",
            )
        return scores

    def reserve(self, pod: Pod, node: NodeInfo) -> str | None:
        return self._reason("reserve", pod, self._call("reserve", pod, node))

    def unreserve(self, pod: Pod, node: NodeInfo) -> None:
        self._call("unreserve", pod, node)

    def permit(self, pod: Pod, node: NodeInfo) -> Answer:
        return self._answer("permit", pod, node)

    def pre_bind(self, pod: Pod, node: NodeInfo) -> Answer:
        return self._answer("pre_bind", pod, node)

    def bind(self, pod: Pod, node: NodeInfo) -> Answer:
        return self._answer("bind", pod, node)

    def post_bind(self, pod: Pod, node: NodeInfo) -> None:
        self._call("post_bind", pod, node)

    def _each(self, step: str, pod: Pod, nodes: Nodes, ask: _Ask, dtype: type) -> Any:
        """Ask node by node. An answer that reads only its own node is kept until that node changes."""
        by_load = self.reads in (Reads.NODE_LOAD, Reads.NODE_LABELS | Reads.NODE_LOAD)
        prepares = overrides(type(self.inner), f"pre_{step}")
        if prepares or not (self.is_static or (by_load and not nodes.layers)):
            return np.array([ask(pod, node) for node in nodes], dtype)
        # The column outlives this call, and an error must name the pod that is asking then.
        self._asking = pod
        return nodes.column((self, step, pod.template), partial(self._ask, ask), dtype, reads_pods=by_load)

    def _ask(self, ask: _Ask, node: Node) -> object:
        return ask(self._asking, NodeInfo.of(self.snapshot, node))

    def _filter_one(self, pod: Pod, node: NodeInfo) -> str:
        answer = self._call("filter", pod, node)
        if isinstance(answer, bool | np.bool_):
            return "" if answer else f"node(s) didn't satisfy plugin(s) [{self.name}]"
        return self._reason("filter", pod, answer, "None, True, False or a reason") or ""

    def _score_one(self, pod: Pod, node: NodeInfo) -> int:
        answer = self._call("score", pod, node)
        if isinstance(answer, np.generic):
            answer = answer.item()
        if not (isinstance(answer, int | float) and abs(answer) < 2**62 and answer % 1 == 0):
            raise self._nonsense("score", pod, answer, "a whole number")
        return int(answer)

    def _rejection(self, pod: Pod, nodes: Nodes, given: object) -> Rejection:
        if isinstance(given, Rejection) and isinstance(given.reason, str) and given.reason:
            mask = self._guard("filter_nodes", pod, lambda: np.asarray(given.mask))
            if mask.dtype == np.bool_ and mask.shape == (len(nodes),):
                return Rejection(mask, given.reason, bool(given.resolvable))
        raise self._nonsense("filter_nodes", pod, given, f"Rejection(mask of {len(nodes)} booleans, reason)")

    def _integers(self, method: str, pod: Pod, nodes: Nodes, given: object) -> Scores:
        scores = self._guard(method, pod, lambda: np.asarray(given))
        numeric = scores.dtype.kind in "biuf" and scores.shape == (len(nodes),)
        if not (numeric and np.isfinite(scores).all() and (scores % 1 == 0).all()):
            raise self._nonsense(method, pod, given, f"{len(nodes)} whole numbers, one for each node")
        return scores.astype(np.int64)

    def _answer(self, method: str, pod: Pod, node: NodeInfo) -> Answer:
        answer = self._call(method, pod, node)
        if isinstance(answer, Wait | Delay):
            seconds: object = answer[0]
            if isinstance(seconds, Real) and 0 <= float(seconds) < math.inf:
                return type(answer)(float(seconds))
        return self._reason(method, pod, answer, "None, a reason, Wait(seconds) or Delay(seconds)")

    def _reason(self, method: str, pod: Pod, answer: object, wanted: str = "None or a reason") -> str | None:
        if answer is None or (isinstance(answer, str) and answer):
            return answer
        raise self._nonsense(method, pod, answer, wanted)

    def _call(self, method: str, pod: Pod, *arguments: object) -> Any:
        return self._guard(method, pod, lambda: getattr(self.inner, method)(pod, *arguments))

    def _guard(self, method: str, pod: Pod, call: Callable[[], T]) -> T:
        try:
            return call()
        except PluginError:
            raise
        except (Exception, SystemExit) as error:
            raise self._error(pod, f"{self._own_name(method)} {raised(error)}") from error

    def _nonsense(self, method: str, pod: Pod, answer: object, wanted: str) -> PluginError:
        return self._error(
            pod, f"{self._own_name(method)} returned {repr(answer)[:_SHOWN]}. Return {wanted}."
        )

    def _own_name(self, method: str) -> str:
        return "preempt" if method == "post_filter" and hasattr(self.inner, "preempt") else method

    def _error(self, pod: Pod, fault: str) -> PluginError:
        return plugin_error(self.name, pod, self.scheduler.now, fault)
