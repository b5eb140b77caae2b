"""Run a pass on a Dask cluster, which is used only as a map. This is the one home of Dask."""

import logging
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any

import distributed

from tensorcli.core.budget import Budget
from tensorcli.core.errors import Error
from tensorcli.core.files import OnlyHere
from tensorcli.core.passes import Pass, Run, allowing_loops
from tensorcli.execute.shipping import Parcel, Whereabouts

CONNECT_SECONDS = 5
WORKER_SECONDS = 60
# How long the work waits with no worker at all. A nanny needs a few seconds to restart one.
DESERTED_SECONDS = 20
# Dask spends a few milliseconds on each of its tasks, which is what one of ours may take in all.
MOST_TO_A_GROUP = 64
GROUPS_TO_A_THREAD = 4


class ClusterRunner:
    """Passes that read a pipe stay with the `local` runner."""

    def __init__(self, client: Any, local: Run, memory: int) -> None:
        self._client, self._local, self._memory = client, local, memory
        self._seen: set[Whereabouts] = set()
        self._checked: set[str] = set()
        self._check_versions()

    @property
    def threads(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def run[Result](self, work: Pass[Result]) -> Generator[Result]:
        sent = allowing_loops(work, self.threads) if Budget(self._memory).has_room_for_loops else work
        try:
            parcel = Parcel.of(sent.kernel)
        except OnlyHere:
            yield from self._local(work)
            return
        self._check_versions()
        if unseen := set(parcel.files) - self._seen:
            self._require_visible(list(unseen))
            self._seen |= unseen
        with _translated():
            yield from self._map(parcel, sent)

    def _map[Result](self, parcel: Parcel, work: Pass[Result]) -> Iterator[Result]:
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
                    yield from self._awaited(pending.popleft())
            while pending:
                yield from self._awaited(pending.popleft())
        finally:
            for future in (shared, *pending):
                future.release()

    def _awaited(self, future: Any) -> Any:
        """Dask itself would wait for ever for a new worker. A timeout in mid-fetch would break all later ones."""
        staffed = time.monotonic()
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=1)
                break
            if self._client.nthreads():
                staffed = time.monotonic()
            elif time.monotonic() > staffed + DESERTED_SECONDS:
                raise Error("--scheduler: every worker is gone; see their logs, start new ones and run this again")
        return future.result()

    def _check_versions(self) -> None:
        """Kernels travel as bytecode, which crashes another Python. Asking for versions sends none."""
        with _translated():
            if self._client.nthreads().keys() <= self._checked:
                return
            found = self._client.get_versions(packages=["tensorcli"])
        own = _versions(found["client"])
        for worker, report in found["workers"].items():
            for name, version in _versions(report).items():
                if version != own[name]:
                    has = f"{name} {version}" if version else f"no {name}"
                    raise Error(f"--scheduler: worker {worker} has {has}, and this is {own[name]}; install the same")
        self._checked.update(found["workers"])

    def _require_visible(self, files: Sequence[Whereabouts]) -> None:
        """Any other failure is that of a worker which has just died."""
        with _translated():
            answers = self._client.run(_open_all, files, on_error="return")
        for answer in answers.values():
            if isinstance(answer, Error):
                raise Error(f"{answer}; the workers and this command must share a file system")


class _Opaque(list[Any]):
    """A list that Dask does not search for tasks, which is slow and would rebuild its tuples."""


def _versions(report: Mapping[str, Any]) -> dict[str, str]:
    """What a worker must share with the client. Python and NumPy may differ in their patch numbers."""
    found = {name: str(report["packages"].get(name) or "") for name in ("python", "tensorcli", "numpy")}
    return {name: text if name == "tensorcli" else ".".join(text.split(".")[:2]) for name, text in found.items()}


def _open_all(files: Sequence[Whereabouts]) -> None:
    for file in files:
        file.open()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise Error("--scheduler: one task killed several workers; give a --memory that each of them has") from None
    except CancelledError, distributed.comm.CommClosedError:
        raise Error("--scheduler: the connection to the scheduler was lost") from None


@contextmanager
def connected(address: str, local: Run, threads: int, memory: int) -> Iterator[ClusterRunner]:
    with ExitStack() as stack:
        target = stack.enter_context(_local_cluster(threads)) if address == "local" else address
        try:
            client = stack.enter_context(distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False))
        except OSError, ValueError, TypeError:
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
