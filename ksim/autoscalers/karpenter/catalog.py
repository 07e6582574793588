"""All that the cloud offers for one node class. A set of offerings is an integer, with a bit for each.

The bits go by price, so a set's lowest bit is its cheapest offering, and a test against all the types is
a few ANDs.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from math import inf
from operator import or_
from statistics import median

import numpy as np

from ksim.api.kubernetes.karpenter import CAPACITY_TYPE, INSTANCE_TYPE, SPOT
from ksim.api.values.quantity import CPU, GPU, MEMORY
from ksim.autoscalers.karpenter.requirements import WELL_KNOWN, Requirement, Requirements
from ksim.cluster.cache.peers import Mask
from ksim.cluster.offering import Catalog, Offering
from ksim.engine.transient import Cache

_SPOT_SHARE = 0.4
_CACHED = 4096


def bits_of(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def mask_of(bits: int, length: int) -> Mask:
    packed = np.frombuffer(bits.to_bytes(length // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=length, bitorder="little").view(bool)


def lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def positions(bits: int) -> Iterator[int]:
    while bits:
        yield lowest(bits)
        bits &= bits - 1


class _Ladder:
    """For one resource, the offerings that have at least each amount."""

    def __init__(self, amounts: Iterable[int]) -> None:
        exactly: dict[int, int] = defaultdict(int)
        for position, amount in enumerate(amounts):
            exactly[amount] |= 1 << position
        self.amounts = sorted(exactly)
        self.at_least = [*accumulate((exactly[amount] for amount in self.amounts[::-1]), or_, initial=0)][
            ::-1
        ]


class InstanceTypes:
    """Answers for sets of offerings what upstream asks of each instance type."""

    def __init__(self, catalog: Catalog) -> None:
        ranked = sorted(zip(_prices(catalog.offerings), catalog.offerings, strict=True), key=_launch_order)
        self.prices = [price for price, _ in ranked]
        self.offerings = [offering for _, offering in ranked]
        self.all = (1 << len(ranked)) - 1
        self.exotic = bits_of(
            np.array([sold.labels[INSTANCE_TYPE] in catalog.exotic for sold in self.offerings], bool)
        )
        self._by_label: dict[str, dict[str | None, int]] = {key: {} for key in catalog.absent_labels}
        for position, offering in enumerate(self.offerings):
            bit = 1 << position
            for key, value in offering.labels.items():
                having = self._by_label.setdefault(key, {})
                having[value] = having.get(value, 0) | bit
        for having in self._by_label.values():
            having[None] = self.all - sum(having.values())
        self.well_known = WELL_KNOWN | catalog.open_labels | frozenset(self._by_label)
        self.spot = self.having(CAPACITY_TYPE, SPOT)
        names = [offering.labels[INSTANCE_TYPE] for offering in self.offerings]
        self._type_of = np.unique(names, return_inverse=True)[1].astype(np.intp)
        resources = sorted({resource for offering in self.offerings for resource in offering.capacity})
        self._allocatable = {
            name: _Ladder(sold.allocatable[name] for sold in self.offerings) for name in resources
        }
        self._capacity = {name: _Ladder(sold.capacity[name] for sold in self.offerings) for name in resources}
        self._compatible = Cache[Requirements | Requirement, int]()
        self._types_with = Cache[str, list[int]]()

    def values(self, key: str) -> list[str] | None:
        """Return those that the types have for this label, or None if it is none of theirs."""
        return (
            [value for value in self._by_label[key] if value is not None] if key in self._by_label else None
        )

    def having(self, key: str, value: str | None) -> int:
        return self._by_label[key].get(value, 0) if key in self._by_label else self.all

    def like(self, labels: Mapping[str, str], *keys: str) -> int:
        """Return those that agree with a node in these labels."""
        options = self.all
        for key in keys:
            options &= self.having(key, labels.get(key))
        return options

    def compatible(self, requirements: Requirements) -> int:
        options = self._compatible.get(requirements)
        if options is None:
            if len(self._compatible) > _CACHED:
                self._compatible.clear()
            options = self.all
            for part in requirements:
                options &= self.meeting(part)
            self._compatible[requirements] = options
        return options

    def meeting(self, part: Requirement) -> int:
        if part not in self._compatible:
            having = self._by_label.get(part.key)
            admitted = (bits for value, bits in (having or {}).items() if part.admits(value))
            self._compatible[part] = self.all if having is None else sum(admitted)
        return self._compatible[part]

    def fitting(self, options: int, taken: Mapping[str, int], more: Iterable[tuple[str, int]]) -> int:
        """Keep those that can hold `more` on top of what is `taken`."""
        for resource, amount in more:
            ladder = self._allocatable.get(resource)
            if ladder is None:
                return 0
            options &= ladder.at_least[bisect_left(ladder.amounts, taken[resource] + amount)]
        return options

    def within(self, options: int, remaining: Mapping[str, int]) -> int:
        """Keep those whose capacity is within what is left of a pool's limits."""
        for resource, amount in remaining.items():
            if ladder := self._capacity.get(resource):
                options &= ~ladder.at_least[bisect_right(ladder.amounts, amount)]
            elif amount < 0:
                return 0
        return options

    def largest(self, options: int, resource: str) -> int:
        ladder = self._capacity.get(resource)
        steps = zip(reversed(ladder.amounts), ladder.at_least[-2::-1], strict=True) if ladder else ()
        return next((amount for amount, bits in steps if bits & options), 0)

    def count_values(self, options: int, key: str) -> int:
        """Count as `minValues` does: a type brings all its zones, also those that are ruled out."""
        if key not in self._types_with:
            self._types_with[key] = [
                self.of_types(self.having(key, value)) for value in self.values(key) or ()
            ]
        return sum(1 for bits in self._types_with[key] if bits & options)

    def short_of_values(self, options: int, requirements: Requirements) -> Requirement | None:
        """Return a requirement whose `minValues` these do not meet."""
        for part in requirements.with_min_values:
            if self.count_values(options, part.key) < part.min_values:
                return part
        return None

    def of_types(self, options: int) -> int:
        """Return every offering of the types that have one among these."""
        present = np.zeros(len(self.offerings), bool)
        present[self._type_of[self._mask(options)]] = True
        return bits_of(present[self._type_of])

    def count_types(self, options: int) -> int:
        return len(np.unique(self._type_of[self._mask(options)]))

    def cheapest_types(self, options: int) -> Iterator[int]:
        """Yield those of the cheapest type, then those of the two cheapest, and so on."""
        kept = 0
        while rest := options & ~kept:
            kept |= rest & self.having(INSTANCE_TYPE, self.offerings[lowest(rest)].labels[INSTANCE_TYPE])
            yield kept

    def below(self, price: float) -> int:
        return (1 << bisect_left(self.prices, price)) - 1

    def surely_below(self, options: int, price: float) -> int:
        """Keep the types whose dearest spot offering, or if there is none, dearest other, costs less."""
        spot, dear = options & self.spot, options & ~self.below(price)
        return options & ~self.of_types(dear & spot | dear & ~self.of_types(spot))

    def price(self, options: int) -> float:
        return self.prices[lowest(options)] if options else inf

    def _mask(self, options: int) -> Mask:
        return mask_of(options, len(self.offerings))


def _launch_order(ranked: tuple[float, Offering]) -> tuple[float, bool, str]:
    price, offering = ranked
    return price, offering.labels[CAPACITY_TYPE] != SPOT, offering.labels[INSTANCE_TYPE]


def _prices(offerings: Sequence[Offering]) -> list[float]:
    """Karpenter cannot choose without prices, so one that is not known is put in proportion to size."""

    def size(offering: Offering) -> float:
        amounts = offering.capacity
        return amounts[CPU] / 1000 + amounts[MEMORY] / 2**33 + 16 * amounts[GPU]

    def share(offering: Offering) -> float:
        return _SPOT_SHARE if offering.labels[CAPACITY_TYPE] == SPOT else 1

    priced = sorted((sold for sold in offerings if sold.hourly_cost and size(sold)), key=share)
    rates = {
        sold.labels[INSTANCE_TYPE]: (sold.hourly_cost or 0) / share(sold) / size(sold) for sold in priced
    }
    usual = median(rates.values() or [1])
    return [
        rates.get(sold.labels[INSTANCE_TYPE], usual) * size(sold) * share(sold)
        if sold.hourly_cost is None
        else sold.hourly_cost
        for sold in offerings
    ]
