"""Which annotations a run reads. Only those are saved, since the others often hold passwords."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from ksim.api.errors import InputError

WITHHELD = "(not saved)"
"""What a saved input has for the value of a pod's annotation that the run did not read."""

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"

# The beginnings of the keys whose values ksim reads. A test holds this to the source.
_READ = (
    "alibabacloud.com/gpu-milli",
    "autoscaling.keda.sh/",
    "batch.kubernetes.io/job-completion-index",
    "cluster-autoscaler.kubernetes.io/",
    DELETION_COST,
    "deployment.kubernetes.io/",
    "karpenter.sh/do-not-disrupt",
    "ksim/",
    "kueue.x-k8s.io/",
    "pv.kubernetes.io/bind-completed",
    "rollout.argoproj.io/revision",
    "scale-down-deadline",
    "scheduling.k8s.io/group-name",
    "storageclass.beta.kubernetes.io/is-default-class",
    "storageclass.kubernetes.io/is-default-class",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
)

_noted: ContextVar[set[str] | None] = ContextVar("noted", default=None)


def is_read(key: str) -> bool:
    """Return whether ksim itself reads the value of this annotation."""
    return key.startswith(_READ) or key.endswith("/inject")


class AnnotationWithheld(InputError):
    """A plugin asked for a value that was left out of a saved input."""

    key = ""


class Annotations(Mapping[str, str]):
    """A pod's annotations as a plugin sees them. It notes which values are read."""

    __slots__ = ("_given",)

    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = given

    def __getitem__(self, key: str) -> str:
        value = self._given[key]
        if value == WITHHELD:
            error = AnnotationWithheld(f"a saved input lacks the annotation {key!r}. Give the original one.")
            error.key = key
            raise error
        if (noted := _noted.get()) is not None:
            noted.add(key)
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._given

    def __iter__(self) -> Iterator[str]:
        return iter(self._given)

    def __len__(self) -> int:
        return len(self._given)

    def __repr__(self) -> str:
        return repr(dict(self))


@contextmanager
def noting_annotations(keys: set[str]) -> Iterator[None]:
    """Add to `keys` those whose values are read in the block, or in a block of this kind within it."""
    token = _noted.set(keys)
    try:
        yield
    finally:
        _noted.reset(token)
        if (outer := _noted.get()) is not None:
            outer.update(keys)
