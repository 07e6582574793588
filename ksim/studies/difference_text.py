"""One case's differences from its baseline, as a sentence and as a table."""

from collections.abc import Sequence

from ksim.api.phrases import counted
from ksim.results.words import percent
from ksim.studies.difference import Difference
from ksim.studies.display import Sheet, some
from ksim.studies.measures import diverse_first

_MOST_IN_SENTENCE = 3


def as_sentence(opening: str, group: Sequence[Difference]) -> str:
    undecided = [difference.gauge.title for difference in group if difference.conclusion == "no verdict"]
    closing = f" No verdict on {some(undecided)}, as not everything got through." if undecided else ""
    group = [difference for difference in group if difference.conclusion != "no verdict"]
    if not group:
        return f"{opening}.{closing}"
    alone = all(difference.conclusion == "one seed" for difference in group)
    clear = [
        difference
        for difference in group
        if (difference.change.mean if alone else difference.conclusion in ("higher", "lower"))
    ]
    by_gauge = {difference.gauge: difference for difference in clear}
    text = "; ".join(_clause(by_gauge[gauge]) for gauge in diverse_first(by_gauge)[:_MOST_IN_SENTENCE])
    same = f"no {'other ' if undecided else ''}metric differs"
    if alone:
        return f"{opening}: {text or same}. There is only one seed, so this may be chance.{closing}"
    noisy = [difference.gauge.title for difference in group if difference.conclusion == "within noise"]
    if not clear:
        return f"{opening}: {'every difference is within the noise' if noisy else same}.{closing}"
    return f"{opening}: {text}." + (f" Within the noise: {some(noisy)}." if noisy else "") + closing


def _clause(difference: Difference) -> str:
    gauge, (mean, margin) = difference.gauge, difference.change
    way = "rises" if mean > 0 else "falls"
    amount = (
        f"at least {gauge.words(min(map(abs, difference.bounds)))}"
        if difference.bounds
        else gauge.spread(abs(mean), margin)
    )
    return f"{gauge.title} {way} by {amount}, from {' to '.join(_means(difference))}"


def _means(difference: Difference) -> list[str]:
    means = difference.before, difference.after
    return [mark + difference.gauge.words(mean) for mark, mean in zip(difference.marks, means, strict=True)]


def as_sheet(title: str, group: Sequence[Difference]) -> Sheet:
    first = group[0]
    seeds = counted(
        max(difference.seeds for difference in group), "paired seed" if first.paired else "unpaired seed"
    )
    heads = ("Metric", "Baseline", "This", "Difference", "Relative", "95% interval", "Conclusion")
    return Sheet(f"{title} ({seeds})", heads, list(map(_row, group)), words=(0, 6))


def _row(difference: Difference) -> tuple[str, ...]:
    gauge = difference.gauge
    change = ("", "") if difference.bounds else (gauge.signed(difference.change.mean), _relative(difference))
    return gauge.name, *_means(difference), *change, _interval(difference), difference.conclusion


def _interval(difference: Difference) -> str:
    if not (difference.bounds or difference.change.margin):
        return ""
    low, high = (None if end is None else difference.gauge.signed(end) for end in difference.interval)
    if low and high:
        return f"{low} to {high}"
    return f"{low} or more" if low else f"{high} or less" if high else ""


def _relative(difference: Difference) -> str:
    if not difference.before or not difference.change.mean:
        return ""
    return ("+" if difference.change.mean > 0 else "-") + percent(
        abs(difference.change.mean / difference.before)
    )
