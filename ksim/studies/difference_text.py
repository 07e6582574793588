"""One case's differences from its baseline, as a sentence and as a table."""

from collections.abc import Sequence

from ksim.results.words import percent, plural
from ksim.studies.difference import Difference
from ksim.studies.display import Sheet, some
from ksim.studies.measures import diverse_first

_MOST_IN_SENTENCE = 3


def as_sentence(opening: str, group: Sequence[Difference]) -> str:
    undecided = [one.gauge.title for one in group if one.conclusion == "no verdict"]
    closing = f" No verdict on {some(undecided)}, as not everything got through." if undecided else ""
    group = [one for one in group if one.conclusion != "no verdict"]
    if not group:
        return f"{opening}.{closing}"
    alone = all(one.conclusion == "one seed" for one in group)
    clear = [one for one in group if (one.change.mean if alone else one.conclusion in ("higher", "lower"))]
    by_gauge = {one.gauge: one for one in clear}
    text = "; ".join(_clause(by_gauge[gauge]) for gauge in diverse_first(by_gauge)[:_MOST_IN_SENTENCE])
    same = f"no {'other ' if undecided else ''}metric differs"
    if alone:
        return f"{opening}: {text or same}. There is only one seed, so this may be chance.{closing}"
    noisy = [one.gauge.title for one in group if one.conclusion == "within noise"]
    if not clear:
        return f"{opening}: {'every difference is within the noise' if noisy else same}.{closing}"
    return f"{opening}: {text}." + (f" Within the noise: {some(noisy)}." if noisy else "") + closing


def _clause(one: Difference) -> str:
    gauge, (mean, margin) = one.gauge, one.change
    way = "rises" if mean > 0 else "falls"
    amount = (
        f"at least {gauge.words(min(map(abs, one.bounds)))}"
        if one.bounds
        else gauge.spread(abs(mean), margin)
    )
    return f"{gauge.title} {way} by {amount}, from {' to '.join(_means(one))}"


def _means(one: Difference) -> list[str]:
    means = one.before, one.after
    return [mark + one.gauge.words(mean) for mark, mean in zip(one.marks, means, strict=True)]


def as_sheet(title: str, group: Sequence[Difference]) -> Sheet:
    first = group[0]
    seeds = plural(max(one.seeds for one in group), "paired seed" if first.paired else "unpaired seed")
    rows = [
        (
            one.gauge.name,
            *_means(one),
            *(("", "") if one.bounds else (one.gauge.signed(one.change.mean), _relative(one))),
            _interval(one),
            one.conclusion,
        )
        for one in group
    ]
    heads = ("Metric", "Baseline", "This", "Difference", "Relative", "95% interval", "Conclusion")
    return Sheet(f"{title} ({seeds})", heads, rows, words=(0, 6))


def _interval(one: Difference) -> str:
    if not (one.bounds or one.change.margin):
        return ""
    low, high = (None if end is None else one.gauge.signed(end) for end in one.interval)
    if low and high:
        return f"{low} to {high}"
    return f"{low} or more" if low else f"{high} or less" if high else ""


def _relative(one: Difference) -> str:
    if not one.before or not one.change.mean:
        return ""
    return ("+" if one.change.mean > 0 else "-") + percent(abs(one.change.mean / one.before))
