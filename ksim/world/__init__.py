"""What happens to the cluster: arrivals, failures, an operator's commands, and the cloud."""

from ksim.cluster.cluster import Cluster
from ksim.world.arrivals import start_arrivals
from ksim.world.checks import EventChecker
from ksim.world.cloud import PoolCloud
from ksim.world.player import Player

__all__ = ["EventChecker", "PoolCloud", "start_world"]


def start_world(cluster: Cluster, cloud: PoolCloud) -> Player:
    """Set the Scenario's arrivals and events going, once the nodes and objects of time 0 are in place."""
    start_arrivals(cluster)
    if cluster.scenario.spec.events:
        EventChecker(cluster, cloud).check()
    player = Player(cluster, cloud)
    player.start()
    return player
