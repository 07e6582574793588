"""What happens to the cluster: arrivals, failures, an operator's commands, and the cloud."""

from ksim.cluster.cluster import Cluster
from ksim.world.arrivals import start_arrivals
from ksim.world.checks import EventChecker
from ksim.world.cloud import PoolCloud
from ksim.world.player import Player
from ksim.world.reach import CurveReach, hold_until
from ksim.world.unplayed import Unplayed

__all__ = ["EventChecker", "PoolCloud", "Unplayed", "hold_until", "start_world"]


def start_world(cluster: Cluster, cloud: PoolCloud) -> Player:
    """Set the Scenario's arrivals and events going, once the nodes and objects of time 0 are in place."""
    start_arrivals(cluster)
    spec = cluster.scenario.spec
    if spec.events or spec.expect:
        checker = EventChecker(cluster, cloud)
        checker.check()
        checker.check_expectations()
    if spec.duration is None:
        CurveReach(cluster)
    player = Player(cluster, cloud)
    player.start()
    return player
