"""How CPU is divided: limits first, then weighted water-filling down the cgroup tree."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf

from ksim.api.values.quantity import CPU
from ksim.cluster.size import Size
from ksim.node.kernel.cgroup import ContainerCgroup
from ksim.node.kernel.lines import Line, total
from ksim.node.programs.program import LEAST_QUOTA

_SLACK = 1e-8
"""Millicores. An order is taken to hold a little beyond where it was judged, so rounding cannot flip it."""


@lru_cache(maxsize=4096)
def weight(millicores: int) -> int:
    """Return the `cpu.weight` of cgroup v2 for a request."""
    shares = min(max(millicores * 1024 // 1000, 2), 262144)
    return 1 + (shares - 2) * 9999 // 262142


Claim = tuple[Size, list[tuple[ContainerCgroup, Line]]]
"""A pod's size, and what each of its running containers wants."""


class Division:
    """The division at this moment, and for how long its lines hold."""

    def __init__(self, cores: float, claims: Sequence[Claim], *, quotas: bool) -> None:
        self.holds_for = inf
        self._quotas = quotas
        self.throttled: list[bool] = []
        """By pod."""
        self.served: list[list[Line]] = []
        """By pod and container."""
        wants = []
        for size, containers in claims:
            self.throttled.append(False)
            capped = [self._cap(wanted, container.program.cpu_limit) for container, wanted in containers]
            self.served.append(capped)
            together = capped[0] if len(capped) == 1 else total(capped)
            wants.append(
                self._cap(together, size.pod_limits.get(CPU) or inf) if size.pod_limits else together
            )
        granted = wants if self._fits(total(wants), (cores, 0.0)) else self._among_pods(cores, claims, wants)
        for place, ((size, containers), grant) in enumerate(zip(claims, granted, strict=True)):
            if len(containers) == 1:
                self.served[place][0] = grant
            elif containers and (grant is not wants[place] or self.throttled[place]):
                # Upstream weighs a container that has no request by its pod's limit.
                unasked = size.pod_limits.get(CPU, 0)
                weights = [weight(c.program.spec.requests.get(CPU, unasked)) for c, _ in containers]
                self.served[place] = self._fill(grant, weights, self.served[place])

    def _cap(self, wanted: Line, limit: float) -> Line:
        if limit == inf or not self._quotas:
            return wanted
        quota = (max(limit, LEAST_QUOTA), 0.0)
        if self._fits(wanted, quota):
            return wanted
        self.throttled[-1] = True
        return quota

    def _fits(self, wanted: Line, share: Line) -> bool:
        """Judge it now, and note when the answer changes."""
        excess, slope = wanted[0] - share[0], wanted[1] - share[1]
        fits = excess <= _SLACK
        if slope > 0 if fits else slope < 0:
            seconds = ((2 * _SLACK if fits else 0.0) - excess) / slope
            if seconds < self.holds_for:
                self.holds_for = seconds
        return fits

    def _among_pods(self, cores: float, claims: Sequence[Claim], wants: list[Line]) -> list[Line]:
        """Guaranteed pods stand beside the two lower classes, each of which is one group."""
        tiers: dict[str, list[int]] = {"Guaranteed": [], "Burstable": [], "BestEffort": []}
        for place, (size, _) in enumerate(claims):
            tiers[size.qos].append(place)
        groups = [[place] for place in tiers["Guaranteed"]] + [tiers["Burstable"], tiers["BestEffort"]]
        requests = [size.requests[CPU] for size, _ in claims]
        weights = [weight(sum(requests[place] for place in group)) for group in groups]
        group_wants = [total([wants[place] for place in group]) for group in groups]
        granted = list(wants)
        grants = self._fill((cores, 0.0), weights, group_wants)
        for group, wanted, grant in zip(groups, group_wants, grants, strict=True):
            if grant is not wanted:
                inner = [weight(requests[place]) for place in group]
                for place, line in zip(
                    group, self._fill(grant, inner, [wants[at] for at in group]), strict=True
                ):
                    granted[place] = line
        return granted

    def _fill(self, supply: Line, weights: list[int], wants: list[Line]) -> list[Line]:
        """Give each the lesser of its want and its share by weight. A met want comes back as it is."""
        (value, slope), left = supply, sum(weights)
        for place in sorted(range(len(wants)), key=lambda place: wants[place][0] / weights[place]):
            wanted = wants[place]
            if wanted[0] > value * weights[place] / left + _SLACK or weights[place] == left:
                break
            value, slope, left = value - wanted[0], slope - wanted[1], left - weights[place]
        shares = [(value * part / left, slope * part / left) for part in weights]
        return [
            wanted if self._fits(wanted, share) else share
            for wanted, share in zip(wants, shares, strict=True)
        ]
