"""Plays a range of seeds, prints a line for each that fails, and counts what the checkers saw."""

import argparse
import json
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

from tests.storms.features import FEATURES, with_features
from tests.storms.generator import generate
from tests.storms.play import play

CPU_SECONDS_EACH = 60
TWICE_EVERY = 20


def _give_up(*_):
    raise TimeoutError(f"not done after {CPU_SECONDS_EACH} CPU-seconds")


def _play_in_time(objects, twice):
    signal.signal(signal.SIGVTALRM, _give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_EACH)
    try:
        return play(objects, twice=twice)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _report(played, failed, seen):
    print(
        f"{played} played, {failed} failed, {time.process_time():.0f} CPU-seconds: {dict(seen)}", flush=True
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.storms", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--show", action="store_true", help="print the scenarios, as input for `ksim run -`")
    parser.add_argument("--plain", action="store_true", help="add no features")
    parser.add_argument("--features", nargs="+", choices=FEATURES, help="add these, not a random few")
    given = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="storms-"))
    storm = generate if given.plain else partial(with_features, folder=folder, names=given.features)
    seeds = range(given.first, given.first + given.count)
    if given.show:
        print("\n---\n".join(json.dumps(obj) for seed in seeds for obj in storm(seed)))
        return 0
    seen, failed = Counter(), 0
    for played, seed in enumerate(seeds, 1):
        try:
            seen += _play_in_time(storm(seed), twice=seed % TWICE_EVERY == 0)
        except KeyboardInterrupt:
            _report(played - 1, failed, seen)
            break
        except Exception as error:
            failed += 1
            where = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {type(error).__name__} in {where.name}: {error}", flush=True)
        if played % 500 == 0 or played == len(seeds):
            _report(played, failed, seen)
    shutil.rmtree(folder)
    return 1 if failed else 0


sys.exit(main())
