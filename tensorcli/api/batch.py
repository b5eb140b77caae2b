"""`--each`: run a command on many files."""

import gc
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from tensorcli.api import commands
from tensorcli.api.matches import matches, with_addresses
from tensorcli.api.reports import with_speed
from tensorcli.api.session import Session, engine_for
from tensorcli.api.settings import MAIN, Onlooker, Outcome, Report, Request, Settings
from tensorcli.api.staging import Item, Staging
from tensorcli.core.budget import OverBudget
from tensorcli.core.errors import UsageError, describe_failure, stems_from
from tensorcli.core.passes import Pass
from tensorcli.execute.engine import Engine
from tensorcli.execute.reuse import Reuse
from tensorcli.expr.syntax import UnknownFunction
from tensorcli.formats import temporary, urls

# Up to this size a file is mostly Python's work, so files run side by side. Larger ones take every thread in turn.
SMALL_FILE_BYTES = 16 << 20
# The budget of a small file. It is the same for any number of threads, so that the results are too.
SMALL_FILE_BUDGET = 256 << 20
MOST_TO_A_TASK = 64
MOST_OPEN = 48


class Attempt(NamedTuple):
    report: Report
    over_budget: bool = False


class _Collector(Onlooker):
    """Keeps a file's rows of the table, for the process that prints them."""

    def __init__(self) -> None:
        self.found: Report = {}

    def print_rows(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self.found["table"] = header, list(rows)


def run(request: Request, settings: Settings, onlooker: Onlooker) -> Outcome:
    if (program := request.arguments.get("program") or request.arguments.get("expression")) and "{" not in program:
        from tensorcli.expr.interpreter import read_program

        read_program(program)  # a mistake in it is then reported once
    reports: list[Report] = []
    is_whole = settings.everything and not settings.merge
    with engine_for(settings, onlooker) as engine:
        if settings.explain:
            return commands.perform(matches(request)[0].request, settings, engine, onlooker)
        with Staging(matches(request), settings, engine.workspace) as staging:
            if staging.containers and settings.replace:
                raise UsageError("With --each, --replace needs an output file for each input; --merge shares one.")
            with closing(done := _run_all([item for item in staging.items if not item.outcome], settings, engine)):
                for item in staging.items:
                    reports.append(
                        report := {"input": item.address, **(item.outcome or staging.final(item, next(done)))}
                    )
                    onlooker.file_ran(report)
                    if table := report.pop("table", None):
                        onlooker.print_rows(["file", *table[0]], ((item.address, *row) for row in table[1]))
                    if not staging.containers:
                        onlooker.file_done(report)
            for container, staged in staging.containers.items():
                _gather(container, staged, not is_whole, settings, engine)
        for report in reports if staging.containers else ():
            onlooker.file_done(report)
        figures = with_speed(engine.figures(), (tensor for report in reports for tensor in report.get("inputs", ())))
    kind, status = (
        "" if settings.quiet or settings.as_json or (settings.printed and not request.outputs) else "batch",
        2 * any("error" in it for it in reports),
    )
    return Outcome(kind, {"command": request.command, "files": reports, **figures}, status)


def _run_all(items: Sequence[Item], settings: Settings, engine: Engine) -> Generator[Report]:
    memory, on_cluster = engine.workspace.budget.memory, engine.workspace.budget.shared
    small = settings.device != "cuda" and all(it.size is not None and it.size <= SMALL_FILE_BYTES for it in items)
    budget = min(memory, SMALL_FILE_BUDGET) if small else memory
    # A task may run twice on a cluster, and must then be able to replace what it wrote the first time.
    own = settings._replace(quiet=True, scheduler=None, force=settings.force or on_cluster)
    own = own._replace(as_json=settings.as_json or not settings.quiet)  # the summary needs each output's range
    own = own._replace(threads=1 if small or on_cluster else engine.budget.threads, memory=budget)
    requests = [with_addresses(item.request, _absolute) if on_cluster else item.request for item in items]
    size = max(1, min(MOST_TO_A_TASK, len(requests) // (16 * engine.budget.threads))) if small else 1
    tasks = [requests[start : start + size] for start in range(0, len(requests), size)]
    work = Pass(partial(_run_some, own), tasks, len(tasks), 1 if on_cluster else budget, holds_gil=True)
    # What is concealed of an address is known only to this process.
    stays = any(urls.MARK in str(request) for request in requests)
    with closing((work.kernel(task) for task in tasks) if stays else engine.workspace.run(work)) as results:
        for request, outcome in zip(requests, chain.from_iterable(results), strict=True):
            if outcome.over_budget and budget < memory:  # small only because it is compressed
                (outcome,) = _run_some(own._replace(memory=memory), [request])
            yield outcome.report


def _absolute(address: str) -> str:
    return address if urls.is_url(address) else os.path.join(os.getcwd(), address)


def _run_some(settings: Settings, requests: Sequence[Request]) -> list[Attempt]:
    tried, reuse = list[Attempt](), Reuse() if len(requests) > 1 else None
    for request in requests:
        try:
            with engine_for(settings, onlooker := _Collector()) as engine:
                engine.reuse = reuse
                tried.append(Attempt(commands.perform(request, settings, engine, onlooker).report | onlooker.found))
        except Exception as error:
            if isinstance(error, UsageError) or stems_from(error, UnknownFunction):
                raise  # it would be the same for every file
            tried.append(Attempt({"error": describe_failure(error)}, stems_from(error, OverBudget)))
    gc.collect(0)  # a failure's traceback holds its file open
    return tried


def _gather(container: str, staged: Mapping[str, str], merges: bool, settings: Settings, engine: Engine) -> None:
    """Add what the files wrote apart to the container that they share, in one change."""
    from tensorcli.api.containers import Container

    def copy_all(paths: Sequence[str], scopes: Sequence[str], session: Session) -> None:
        for path in paths:
            Container(session, path, lambda *_: True).write(None, None if scopes else "merge", scopes)
        session.run({})

    def gather(paths: Sequence[str], target: str, scopes: Sequence[str] = ()) -> str:
        Session(Request("convert", {}, {MAIN: target}), plain, engine, Onlooker()).perform(
            partial(copy_all, paths, scopes)
        )
        return target

    plain = settings._replace(dtype=None, only=(), skip=(), apply=(), rename=(), printed=None, layout=None, merge=False)
    plain = plain._replace(to=None) if settings.printed else plain
    written = [path for path in staged if os.path.exists(path)]
    scopes = [] if merges else [staged[path] for path in written]
    while len(written) > MOST_OPEN:  # each open file takes memory, so many are first joined into a few
        groups = [written[start : start + MOST_OPEN] for start in range(0, len(written), MOST_OPEN)]
        written = [gather(group, "{}/+{}".format(*os.path.split(group[0]))) for group in groups]
        for path in chain.from_iterable(groups):
            temporary.remove(path)
    if written:
        gather(written, container, scopes)
