"""`ksim compare`."""

from ksim.cli.options import Json
from ksim.cli.study_options import Baseline, Folders, Metrics
from ksim.cli.terminal import say, say_json


def compare(
    folders: Folders, metrics: Metrics = None, baseline: Baseline = None, as_json: Json = False
) -> None:
    """Show differences, paired by seed, with confidence intervals."""
    from ksim import studies

    comparison = studies.compare(*folders, metrics=metrics, baseline=baseline)
    if as_json:
        say_json({"differences": comparison.table.to_dicts(), "warnings": comparison.warnings})
    else:
        say(str(comparison))
