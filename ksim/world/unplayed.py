"""Tells of what the input holds and the run never came to."""

from collections.abc import Iterator

from ksim.api.kubernetes.batch import CronJob, Job
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Record, TopOwner
from ksim.world.events.player import Player


class Unplayed:
    """Finds the events, CronJobs and streams of arrivals that have done nothing yet."""

    def __init__(self, cluster: Cluster, player: Player) -> None:
        self._cluster, self._player = cluster, player
        self._ran: set[TopOwner] = set()
        cluster.store.watch(Job, self._on_job)

    def _on_job(self, job: Record[Job]) -> None:
        if job.owner is not None and not (job.obj.metadata.uid or job.stand_in):
            self._ran.add(job.top)

    def matters(self) -> Iterator[tuple[str, str]]:
        """Yield each with its subject."""
        store, spec = self._cluster.store, self._cluster.scenario.spec
        yield from self._player.unplayed()
        for record in store.all(CronJob):
            if record.top not in self._ran and not record.obj.spec.suspend:
                yield "The run ended before a CronJob started any Job", str(record)
        arrived = {top.label for top in store.tops if top.created_pods}
        for stream in spec.arrivals:
            if stream.owner not in arrived and stream.count != 0:
                yield "The run ended before a stream of arrivals made any pod", stream.name
