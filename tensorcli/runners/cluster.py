"""Run a pass on a Dask cluster, which is used only as a map. This is the one home of Dask."""

import logging
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import distributed

from tensorcli import __version__
from tensorcli.core.errors import Error
from tensorcli.core.files import OnlyHere
from tensorcli.core.passes import Pass, Result, Runner
from tensorcli.runners.shipping import Parcel, Whereabouts

CONNECT_SECONDS = 5
WORKER_SECONDS = 60
# Dask spends a few milliseconds on each of its tasks, which is what one of ours may take in all.
MOST_TO_A_GROUP = 64
GROUPS_TO_A_THREAD = 4


class ClusterRunner:
    """Passes that read a pipe stay with the `local` runner."""

    def __init__(self, client: Any, local: Runner, memory: int) -> None:
        self._client, self._local, self._memory = client, local, memory
        self._seen: set[Whereabouts] = set()
        for worker, version in self._ask_workers(_version_finder()).items():
            if version != __version__:
                has = f"tensorcli {version}" if version else "no tensorcli"
                raise Error(f"--scheduler: worker {worker} has {has}, and this is {__version__}; install the same")

    @property
    def threads(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def run(self, work: Pass[Result]) -> Generator[Result, None, None]:
        try:
            parcel = Parcel.of(work.kernel)
        except OnlyHere:
            yield from self._local.run(work)
            return
        if unseen := set(parcel.files) - self._seen:
            self._ask_workers(_open_all, list(unseen))
            self._seen |= unseen
        with _translated():
            yield from self._map(parcel, work)

    def _map(self, parcel: Parcel, work: Pass[Result]) -> Iterator[Result]:
        in_flight = GROUPS_TO_A_THREAD * self.threads
        size = max(1, min(MOST_TO_A_GROUP, work.task_count // in_flight, self._memory // 8 // max(1, work.task_bytes)))
        # Made by a task, so that Dask can make it again if the only worker that has it dies.
        shared = self._client.submit(Parcel, parcel.pickled, _Opaque(parcel.files), pure=False)
        pending: deque[Any] = deque()
        tasks = iter(work.tasks)
        try:
            for number, group in enumerate(iter(lambda: _Opaque(islice(tasks, size)), [])):
                pending.append(self._client.submit(Parcel.run, shared, group, pure=False, priority=-number))
                if len(pending) >= in_flight:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            for future in (shared, *pending):
                future.release()

    def _ask_workers(self, question: Callable[..., Any], *args: Any) -> dict[str, Any]:
        """Each worker's answer. One that has just died has none."""
        with _translated():
            answers: dict[str, Any] = self._client.run(question, *args, on_error="return")
        for answer in answers.values():
            if isinstance(answer, Error):
                raise Error(f"{answer}; the workers and this command must share a file system")
        return {worker: answer for worker, answer in answers.items() if not isinstance(answer, Exception)}


class _Opaque(list[Any]):
    """A list that Dask does not search for tasks, which is slow and would rebuild its tuples."""


def _version_finder() -> Callable[[], str | None]:
    def version() -> str | None:  # a nested function is sent whole, so it runs where tensorcli is missing
        try:
            return str(__import__("tensorcli").__version__)
        except ImportError:
            return None

    return version


def _open_all(files: Sequence[Whereabouts]) -> None:
    for file in files:
        file.open()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise Error("--scheduler: one task killed several workers; give a --memory that each of them has") from None
    except (CancelledError, distributed.comm.CommClosedError):
        raise Error("--scheduler: the connection to the scheduler was lost") from None


@contextmanager
def connected(address: str, local: Runner, threads: int, memory: int) -> Iterator[ClusterRunner]:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module="distributed")
    with ExitStack() as stack:
        target = stack.enter_context(_local_cluster(threads)) if address == "local" else address
        try:
            client = stack.enter_context(distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, TypeError):
            raise Error(
                f"--scheduler: no Dask scheduler answers at {address}; write tcp://HOST:PORT, or local"
            ) from None
        try:
            client.wait_for_workers(1, WORKER_SECONDS)
        except TimeoutError:
            raise Error(f"--scheduler: {address} has no workers; start some with dask worker {address}") from None
        yield ClusterRunner(client, local, memory)


def _local_cluster(workers: int) -> Any:
    """A worker runs whatever it is sent, so keys made for this command keep the machine's other users out."""
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        security=True,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
