"""Where runs are played: in this process, in local processes, or on a Dask cluster."""

import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from numbers import Integral
from typing import TYPE_CHECKING, Any, Protocol

import loky

from ksim.api.errors import InputError, SimulationError
from ksim.inputs.resolved import redacted
from ksim.studies.identity import LOADED_CODE, code_digest
from ksim.studies.progress import progress
from ksim.studies.task import Outcome, Setup, Task, perform, perform_packed

if TYPE_CHECKING:
    import distributed

_DIED = "The process died: it was killed, ran out of memory, or a plugin crashed it."
_SAFE_PATH = "PYTHONSAFEPATH"
_CONNECT_SECONDS = 5
_FIRST_WORKER_SECONDS = 60


class Workers(Protocol):
    """What plays tasks."""

    code: str
    """The digest of the ksim that they run."""

    def play(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        """Yield each task as it ends."""

    def close(self) -> None: ...


@contextmanager
def open_workers(jobs: int | None, cluster: str | None) -> Iterator[Workers]:
    if jobs is not None and cluster is not None:
        raise InputError(
            "Give `jobs` or `cluster`, not both: a Dask cluster decides how many runs go at once."
        )
    if jobs is not None and (not isinstance(jobs, Integral) or jobs < 1):
        raise InputError(f"jobs: got {jobs!r}. Write 1 or more.")
    workers: Workers
    if cluster is not None:
        workers = _Dask(cluster)
    elif jobs == 1:
        workers = _ThisProcess()
    else:
        workers = _Processes(int(jobs or 0) or loky.cpu_count())
    with closing(workers):
        yield workers


def play_all(workers: Workers, title: str, tasks: Sequence[Task]) -> list[Any]:
    """Return what each task's `play` gave, in order. The first that fails stops them all."""
    answers = {}
    with progress(title, len(tasks)) as advance:
        for task, outcome in workers.play(tasks):
            if outcome.value is None:
                raise (InputError if outcome.refused else SimulationError)(outcome.error)
            answers[task] = outcome.value
            advance()
    return [answers[task] for task in tasks]


class _ThisProcess:
    """Plays one task after another."""

    code = LOADED_CODE

    def play(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        return ((task, perform(task)) for task in tasks)

    def close(self) -> None:
        pass


class _Processes:
    """Each process is an executor of its own, so one that dies takes a single run with it."""

    def __init__(self, count: int) -> None:
        self.code = code_digest()
        self._count = count
        self._idle: list[loky.ProcessPoolExecutor] = []
        self._busy: dict[Future[Outcome], tuple[Task, loky.ProcessPoolExecutor]] = {}

    def play(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        waiting = deque(tasks)
        self._deal(waiting)
        while self._busy:
            done, _ = wait(self._busy, return_when=FIRST_COMPLETED)
            ended = [self._collect(future) for future in done]
            self._deal(waiting)
            yield from ended

    def _deal(self, waiting: deque[Task]) -> None:
        while waiting and len(self._busy) < self._count:
            task, packed = waiting[0], waiting[0].setup.pack()
            try:
                with _safe_path():
                    process = self._idle.pop() if self._idle else _new_process()
                    future = process.submit(perform_packed, packed, task.seed, task.trial, task.play)
            except loky.BrokenProcessPool:
                continue  # It died while idle.
            self._busy[future] = waiting.popleft(), process

    def _collect(self, future: Future[Outcome]) -> tuple[Task, Outcome]:
        task, process = self._busy.pop(future)
        if isinstance(future.exception(), loky.BrokenProcessPool):
            process.shutdown(kill_workers=True)
            return task, Outcome(error=_DIED)
        self._idle.append(process)
        return task, future.result()

    def close(self) -> None:
        for _, process in self._busy.values():
            process.shutdown(kill_workers=True)
        for process in self._idle:
            process.shutdown(wait=False)


@contextmanager
def _safe_path() -> Iterator[None]:
    """A new Python would import a `random.py` of the current folder. Loky's helpers take no `env`."""
    before = os.environ.get(_SAFE_PATH)
    os.environ[_SAFE_PATH] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_SAFE_PATH]
        else:
            os.environ[_SAFE_PATH] = before


def _new_process() -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(
        1, initializer=_follow_parent, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


class _Dask:
    """Sends a cluster only what the runs read of the input."""

    code = LOADED_CODE

    def __init__(self, address: str) -> None:
        self._annotations: set[str] = set()
        """The keys that plugins were seen to read. The values of other annotations are not sent."""
        try:
            import distributed
        except ImportError:
            raise InputError(
                "cluster: this needs Dask. In ksim's checkout, run: pip install '.[dask]'"
            ) from None
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cluster: no Dask scheduler answers at {address!r} ({error}). "
                "Start one with `dask scheduler`, and give the address that it prints."
            ) from None
        try:
            self._client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
        except TimeoutError:
            self.close()
            raise InputError(
                f"cluster: the scheduler at {address} got no worker in {_FIRST_WORKER_SECONDS}s. "
                f"Start some with `dask worker {address}`."
            ) from None

    def play(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        while tasks:
            sent, again = frozenset(self._annotations), []
            for task, outcome in self._play_once(tasks):
                self._annotations.update(outcome.annotations)
                if outcome.error is not None and not sent.issuperset(outcome.annotations):
                    again.append(task)
                else:
                    yield task, outcome
            tasks = again

    def _play_once(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        import distributed

        futures = self._submit(tasks)
        for future in distributed.as_completed(futures, loop=self._client.loop):
            task = futures.pop(future)
            try:
                outcome = future.result()
            except distributed.KilledWorker:
                outcome = Outcome(error="Every Dask worker that tried this run died.")
            except Exception as error:
                raise InputError(f"cluster: Dask could not go on: {error}. Start again to resume.") from error
            future.release()
            yield task, outcome

    def _submit(self, tasks: Sequence[Task]) -> "dict[distributed.Future[Outcome], Task]":
        # A setup is a task, not scattered data, so it is not lost with a worker.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            packed = {
                setup: self._client.submit(bytes, self._pack(setup), pure=False)
                for setup in dict.fromkeys(task.setup for task in tasks)
            }
        return {
            self._client.submit(
                perform_packed, packed[task.setup], task.seed, task.trial, task.play, self.code, pure=False
            ): task
            for task in tasks
        }

    def _pack(self, setup: Setup) -> bytes:
        return Setup(redacted(setup.scenario, self._annotations), setup.plugins).pack()

    def close(self) -> None:
        self._client.close()
