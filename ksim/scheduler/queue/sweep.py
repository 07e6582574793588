"""Does what trying each pod of a batch in turn would do, but tries only those whose outcome is not known."""

from collections.abc import Iterator

from ksim.cluster.records import Pod
from ksim.cluster.snapshot import Snapshot
from ksim.scheduler.attempt import Attempts, Choice
from ksim.scheduler.fit.room import room_below
from ksim.scheduler.queue.batch import Batch, EquivalenceGroup
from ksim.scheduler.queue.failure import Diagnosis
from ksim.scheduler.queue.scheduling_queue import SchedulingQueue


def sweep(
    batch: Batch, attempts: Attempts, queue: SchedulingQueue, snapshot: Snapshot
) -> Iterator[tuple[Pod, Choice | Diagnosis]]:
    """Yield the outcomes that must be acted on before the next pod is tried. The other pods are put back."""
    failed: list[EquivalenceGroup] = []
    while len(batch.groups) > len(failed):
        group = batch.first_hopeful(snapshot, room_below(snapshot, batch.priority))
        if group is None:
            break
        rank, pod = group.members[0]
        if group.head() is not pod:
            batch.reindex(group, snapshot)
            continue
        outcome = attempts.attempt(pod, group.failure)
        if isinstance(outcome, Diagnosis) and outcome.failure.shared:
            batch.note(group, outcome.failure)
            batch.set_aside(group)
            failed.append(group)
            continue
        batch.take(group, snapshot)
        # Taking room cannot help a pod that lacks room. Anything else might, and those before must miss it.
        takes_room = not isinstance(outcome, Diagnosis) and outcome[1].binds_at_once
        if not (batch.lasting and takes_room and not pod.template.rules.terms):
            queue.fail_all(batch.split(rank, list(batch.groups.values()), snapshot))
            while failed:
                batch.reindex(failed.pop(), snapshot)
        yield pod, outcome
    for group in failed:
        batch.reindex(group, snapshot)
    queue.fail_all(batch)
