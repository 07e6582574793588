"""Fuzzes each parser for some CPU time, and prints the first seed of each kind of failure."""

import argparse
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

import ksim
from tests.fuzz.mutations import damaged, load
from tests.fuzz.samples import SAMPLES

CPU_SECONDS_EACH = 5


class Hang(BaseException):
    """No reader takes it for bad input, as one might a TimeoutError."""


def _give_up(*_):
    raise Hang(f"not done after {CPU_SECONDS_EACH} CPU-seconds")


def _fuzz(name, seeds, seconds, folder):
    sample, outcomes, places, began = SAMPLES[name], Counter(), set(), time.process_time()
    for seed in seeds:
        if time.process_time() - began > seconds:
            break
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_EACH)
        try:
            load(sample, damaged(sample.text, seed), folder)
            outcomes["loaded"] += 1
        except ksim.InputError:
            outcomes["refused"] += 1
        except (Exception, Hang) as error:
            outcomes["failed"] += 1
            frames = traceback.extract_tb(error.__traceback__)
            where = [frame for frame in frames if frame.filename.startswith(ksim.__path__[0])][-1]
            if (
                place := f"{type(error).__name__} at {Path(where.filename).name}:{where.lineno}"
            ) not in places:
                places.add(place)
                print(f"{name} seed {seed}: {place}: {str(error)[:200]!r}", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return outcomes


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("seconds", type=float, help="CPU time for each parser")
    parser.add_argument("--only", nargs="+", choices=SAMPLES, default=list(SAMPLES))
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--show", action="store_true", help="print the input of the first seed")
    given = parser.parse_args()
    if given.show:
        print(*(damaged(SAMPLES[name].text, given.first) for name in given.only), sep="\n")
        return 0
    signal.signal(signal.SIGVTALRM, _give_up)
    total = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name in given.only:
            outcomes = _fuzz(name, count(given.first), given.seconds, Path(folder))
            total += outcomes
            print(f"{name}: {dict(outcomes)}", flush=True)
    print(f"{total.total()} inputs, {time.process_time():.0f} CPU-seconds: {dict(total)}")
    return 1 if total["failed"] else 0


sys.exit(main())
