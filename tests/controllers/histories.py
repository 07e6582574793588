"""Ways to read what a controller did from the result tables."""


def times(result, column, owner=None):
    """The sorted times at which pods reached a moment, less those that never did."""
    pods = result.pods if owner is None else result.pods.filter(owner=owner)
    return sorted(pods[column].drop_nulls())


def lives(result, column):
    """Name and time of each pod that reached a moment, in order of time and name."""
    rows = result.pods.select(column, "name").drop_nulls().sort(column, "name").rows()
    return [(name, time) for time, name in rows]


def left(result, column="name"):
    """A column of the pods that are neither terminating nor ended at the end."""
    pods = result.pods
    return sorted(pods.filter(pods["ended"].is_null() & pods["terminating"].is_null())[column])


def events(result, reason):
    return result.events.filter(reason=reason).sort("time", maintain_order=True)


def stuck(result, what):
    """Why the summary says that this object was waiting at the end, or None."""
    return next((one["why"] for one in result.summary["stuck"] if one["what"] == what), None)


def scale(at, target, replicas):
    return {"at": at, "do": "scale", "target": target, "replicas": replicas}


def restart(at, target):
    return {"at": at, "do": "restart", "target": target}


def evict(at, nodes, seconds=1):
    """An event that has the taint manager delete the pods of these nodes."""
    return {"at": at, "do": "taint", "nodes": nodes, "taint": "repair=disk:NoExecute", "for": seconds}
