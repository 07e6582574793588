"""The search for a node, and the arithmetic of NodeResourcesFit and BalancedAllocation that it runs."""

import math

import numpy as np

from ksim.cluster.cache.peers import Ints, Mask
from ksim.engine.kernel import Kernel
from ksim.scheduler.framework.interface import Scores

LEAST, MOST, RATIO = 0, 1, 2
NO_LINES: Ints = np.zeros((0, 3), np.int64)
# A rating is one integer: the node's version at the time, the two scores, and whether the pod fits.
_VERSION, _FIT, _BALANCE, _SCORE = 15, 8, 1, 127


def _insufficient(free: Ints, needs: Ints, short: Mask) -> None:
    """`needs` has a line of index and amount for each resource."""
    for line in range(len(needs)):
        column, amount = free[needs[line, 0]], needs[line, 1]
        for position in range(len(short)):
            short[position] |= column[position] < amount


def _shortages(
    free: Ints,
    needs: Ints,
    kept: Ints,
    barred: Mask,
    starts: Ints,
    length: int,
    lacks: Mask,
    failed: Mask,
    counts: Ints,
) -> tuple[int, int]:
    """Judge again the stretches of rows at `starts`. Return how many began to pass, and how many ceased to.

    A row fails if it is barred, or `lacks` one of the needs beside what is `kept`. `free` ends as it began.
    """
    gained = lost = 0
    for line in range(len(kept)):
        free[kept[line, 1], kept[line, 0]] -= kept[line, 2]
    for start in starts:
        off, before = barred[start : start + length], failed[start : start + length]
        now = off.copy()
        for line in range(len(needs)):
            room, amount = free[needs[line, 0], start : start + length], needs[line, 1]
            short, change = lacks[line, start : start + length], 0
            for at in range(length):
                counted = (room[at] < amount) > off[at]
                change += int(counted) - int(short[at])
                short[at] = counted
                now[at] |= counted
            counts[line] += change
        for at in range(length):
            gained += int(before[at] > now[at])
            lost += int(now[at] > before[at])
            before[at] = now[at]
    for line in range(len(kept)):
        free[kept[line, 1], kept[line, 0]] += kept[line, 2]
    return gained, lost


def _fit_scores(
    allocatable: Ints, free: Ints, defaults: Ints, rows: Ints, asks: Ints, rule: Ints, scores: Scores
) -> None:
    """`rule` is the ratio's score for each utilization, and then the strategy."""
    strategy, size = rule[-1], len(rows)
    scratch = np.zeros((4, size))
    capacities, parts, totals, weights = scratch[0], scratch[1], scratch[2], scratch[3]
    # One short loop after another, on floats, so that the compiler works on several nodes at once.
    # The floor is that of upstream's integer division for every capacity up to 64 TiB.
    for line in range(len(asks)):
        index, amount, weight = asks[line, 0], asks[line, 1], float(asks[line, 2])
        whole, left, more = allocatable[index], free[index], defaults[min(index, 1)]
        for position in range(size):
            row = np.uint64(rows[position])
            requested = min(whole[row] - left[row] + (more[row] if index < 2 else 0) + amount, whole[row])
            capacities[position] = whole[row]
            parts[position] = whole[row] - requested if strategy == LEAST else requested
        for position in range(size):
            parts[position] = np.floor(parts[position] * 100 / max(capacities[position], 1.0))
        if strategy == RATIO:
            for position in range(size):
                parts[position] = rule[int(parts[position])]
                capacities[position] *= parts[position]
        for position in range(size):
            counted = weight if capacities[position] else 0.0
            totals[position] += parts[position] * counted
            weights[position] += counted
    # Only the ratio's mean is rounded to the nearest.
    half = 0.5 if strategy == RATIO else 0.0
    for position in range(size):
        scores[position] = int(totals[position] / max(weights[position], 1.0) + half)


def _balance_scores(allocatable: Ints, free: Ints, rows: Ints, asks: Ints, scores: Scores) -> None:
    size = len(rows)
    capacities, shares = np.empty((len(asks), size)), np.empty((len(asks), size))
    for line in range(len(asks)):
        whole, left, amount = allocatable[asks[line, 0]], free[asks[line, 0]], asks[line, 1]
        capacity, share = capacities[line], shares[line]
        for position in range(size):
            row = np.uint64(rows[position])
            capacity[position], share[position] = whole[row], whole[row] - left[row] + amount
        for position in range(size):
            share[position] = min(share[position] / max(capacity[position], 1.0), 1.0)
    if len(asks) == 2:
        for position in range(size):
            both = capacities[0, position] * capacities[1, position] > 0
            deviation = abs((shares[0, position] - shares[1, position]) / 2) if both else 0.0
            scores[position] = int((1 - deviation) * 100)
        return
    own = np.empty(len(asks))
    for position in range(size):
        count, total, squares = 0, 0.0, 0.0
        for line in range(len(asks)):
            if capacities[line, position]:
                own[count] = shares[line, position]
                count, total = count + 1, total + own[count]
        for line in range(count):
            squares += (own[line] - total / count) * (own[line] - total / count)
        deviation = abs((own[0] - own[1]) / 2) if count == 2 else math.sqrt(squares / max(count, 1))
        scores[position] = int((1 - deviation) * 100)


def _draw_best(totals: Scores, draw: float) -> int:
    """Return the position of one of the highest totals, each as likely as the others."""
    best, ties = totals[0], 0
    for position in range(len(totals)):
        best = max(best, totals[position])
    for position in range(len(totals)):
        ties += 1 if totals[position] == best else 0
    skip = int(draw * ties)
    for position in range(len(totals)):
        skip -= 1 if totals[position] == best else 0
        if skip < 0:
            return position
    return 0


def _add_scores(window: Ints, scores: Scores, weight: int, draw: float) -> int:
    """Add them to the totals that the search left in `window`. Return one of the best rows."""
    totals = window[1, : len(scores)]
    for position in range(len(scores)):
        totals[position] += scores[position] * weight
    return int(window[0, _draw_best(totals, draw)])


def _all(mask: Mask) -> bool:
    """With no early exit, so that it goes through many at once."""
    unmarked = np.uint8(0)
    for position in range(len(mask)):
        unmarked |= np.uint8(not mask[position])
    return not unmarked


def _note(ratings: Ints, rows: Ints, scores: Scores, place: int) -> None:
    for position in range(len(rows)):
        ratings[np.uint64(rows[position])] |= scores[position] << place


def _search(
    order: Ints,
    start: int,
    wanted: int,
    failed: Mask,
    versions: Ints,
    allocatable: Ints,
    free: Ints,
    defaults: Ints,
    recipe: Ints,
    rule: Ints,
    ratings: Ints,
    window: Ints,
    draw: float,
) -> tuple[int, int, int]:
    """Fill `window` with the first feasible rows from `start` on, and with their totals of the two scores.

    Return how many there are, how many nodes count as processed, and one of the best rows.
    `failed` is what the other filters say, or empty. Only nodes that changed since their rating are judged.
    """
    found, totals, unscored = window[0], window[1], window[2]
    needs, of_fit, of_balance = recipe[2 : recipe[0, 0]], recipe[1, 0], recipe[1, 1]
    size, count, fresh, masked = len(order), 0, 0, len(failed) > 0
    if masked and _all(failed):
        return 0, size, 0
    processed, position = size, start % size
    for step in range(size):
        row = np.uint64(order[np.uint64(position)])
        position = position + 1 if position + 1 < size else 0
        if masked and failed[row]:
            continue
        rating = ratings[row]
        if rating >> _VERSION != versions[row]:
            fits = 1
            for line in range(len(needs)):
                fits &= free[np.uint64(needs[line, 0]), row] >= needs[line, 1]
            ratings[row] = rating = versions[row] << _VERSION | fits
            unscored[np.uint64(fresh)] = row
            fresh += fits
        found[np.uint64(count)] = row
        count += rating & 1
        if count > wanted:
            # Upstream stops on meeting one feasible node too many, and that one is the next search's first.
            count, processed = wanted, step
            break
    if fresh:
        rows, scores = unscored[:fresh], totals[:fresh]
        if of_fit:
            _fit_scores(allocatable, free, defaults, rows, recipe[recipe[0, 0] : recipe[0, 1]], rule, scores)
            _note(ratings, rows, scores, _FIT)
        if of_balance:
            _balance_scores(allocatable, free, rows, recipe[recipe[0, 1] :], scores)
            _note(ratings, rows, scores, _BALANCE)
    if not count:
        return 0, processed, 0
    for at in range(count):
        rating = ratings[np.uint64(found[at])]
        totals[at] = (rating >> _FIT & _SCORE) * of_fit + (rating >> _BALANCE & _SCORE) * of_balance
    return count, processed, found[_draw_best(totals[:count], draw)]


insufficient = Kernel(_insufficient)
shortages = Kernel(_shortages)
fit_scores = Kernel(_fit_scores)
balance_scores = Kernel(_balance_scores)
add_scores = Kernel(_add_scores, calls=(_draw_best,))
search = Kernel(_search, calls=(_fit_scores, _balance_scores, _all, _note, _draw_best))
