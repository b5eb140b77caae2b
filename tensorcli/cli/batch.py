"""`--each`: run a command on many files, with one progress bar and one summary."""

import gc
import os
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import NamedTuple

import click

from tensorcli.cli import everyday, operations, summary
from tensorcli.cli.engine import Engine
from tensorcli.cli.matches import matches, with_addresses
from tensorcli.cli.messages import complain, describe_failure, exact_text, print_json, printable
from tensorcli.cli.options import MAIN, Call, Settings
from tensorcli.cli.session import Session
from tensorcli.cli.staging import Item, Staging
from tensorcli.cli.summary import Report
from tensorcli.core.errors import Error, stems_from
from tensorcli.core.passes import Pass
from tensorcli.core.workspace import OverBudget
from tensorcli.expr.syntax import UnknownFunction

# Up to this size a file is mostly Python's work, so files run side by side. Larger ones take every thread in turn.
SMALL_FILE_BYTES = 16 << 20
# The budget of a small file. It is the same for any number of threads, so that the results are too.
SMALL_FILE_BUDGET = 256 << 20
MOST_TO_A_TASK = 32
MOST_OPEN = 48
# A task may go to another process, so it names its command.
BODIES = {command.name: command.body for command in (*operations.COMMANDS, *everyday.COMMANDS)}


class Outcome(NamedTuple):
    report: Report
    over_budget: bool = False


def run(call: Call, settings: Settings, engine: Engine) -> int:
    if (program := call.arguments.get("program") or call.arguments.get("expression")) and "{" not in program:
        from tensorcli.expr.interpreter import read_program

        read_program(program)  # a mistake in it is then reported once
    reports: list[Report] = []
    with Staging(matches(call), settings, engine.workspace) as staging:
        done = _run_all([item for item in staging.items if not item.outcome], settings, engine)
        with closing(done):
            for item in staging.items:
                reports.append(report := {"input": item.address, **(item.outcome or staging.final(item, next(done)))})
                _complain(report, engine)
                if not staging.containers:
                    _print(report, settings, engine, values=not call.outputs)
        for container, staged in staging.containers.items():
            _gather(container, staged, settings, engine)
        if staging.containers:
            for report in reports:
                _print(report, settings, engine, values=False)
    engine.progress.close()
    if not settings.quiet and not settings.as_json:
        summary.show_batch(call.command, reports, engine.figures())
    return 2 if any("error" in report for report in reports) else 0


def _run_all(items: Sequence[Item], settings: Settings, engine: Engine) -> Generator[Report]:
    memory, on_cluster = engine.workspace.memory, engine.workspace.shared
    small = settings.device != "cuda" and all(item.size <= SMALL_FILE_BYTES for item in items)
    budget = min(memory, SMALL_FILE_BUDGET) if small else memory
    # A task may run twice on a cluster, and must then be able to replace what it wrote the first time.
    own = settings._replace(quiet=True, scheduler=None, force=settings.force or on_cluster)
    own = own._replace(as_json=settings.as_json or not settings.quiet)  # the summary needs each output's range
    own = own._replace(threads=1 if small or on_cluster else engine.threads, memory=budget)
    calls = [
        with_addresses(item.call, partial(os.path.join, os.getcwd())) if on_cluster else item.call for item in items
    ]
    size = max(1, min(MOST_TO_A_TASK, len(calls) // (16 * engine.threads))) if small else 1
    tasks = [calls[start : start + size] for start in range(0, len(calls), size)]
    work = Pass(partial(_run_some, own), tasks, len(tasks), 1 if on_cluster else budget, holds_gil=True)
    with closing(engine.progress.run(work)) as results:
        for call, outcome in zip(calls, chain.from_iterable(results), strict=True):
            if outcome.over_budget and budget < memory:  # small only because it is compressed
                (outcome,) = _run_some(own._replace(memory=memory), [call])
            yield outcome.report


def _run_some(settings: Settings, calls: Sequence[Call]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for call in calls:
        try:
            with Engine(call.command, settings) as engine, Session(call, settings, engine) as session:
                BODIES[call.command](session, **call.arguments)
            outcomes.append(Outcome(session.report()))
        except click.UsageError as error:
            raise Error(error.message) from None  # it would be the same for every file
        except Exception as error:
            if stems_from(error, UnknownFunction):
                raise
            outcomes.append(Outcome({"error": describe_failure(error)}, stems_from(error, OverBudget)))
    gc.collect(0)  # a failure's traceback holds its file open
    return outcomes


def _gather(container: str, staged: Iterable[str], settings: Settings, engine: Engine) -> None:
    """Add what the files wrote apart to the container that they share, in one change."""
    from tensorcli.cli.conversion import convert_all

    def gather(paths: Sequence[str], target: str) -> str:
        with Session(Call("convert", {}, {MAIN: target}), settings._replace(dtype=None), engine) as session:
            convert_all(session, paths, "merge")
        return target

    written = [path for path in staged if os.path.exists(path)]
    while len(written) > MOST_OPEN:  # each open file takes memory, so many are first joined into a few
        groups = [written[start : start + MOST_OPEN] for start in range(0, len(written), MOST_OPEN)]
        written = [gather(group, "{}/+{}".format(*os.path.split(group[0]))) for group in groups]
        for path in chain.from_iterable(groups):
            os.unlink(path)
    if written:
        gather(written, container)


def _complain(report: Report, engine: Engine) -> None:
    failures = [("error", report["error"])] if "error" in report else []
    for level, message in [*failures, *(("warning", warning) for warning in report.get("warnings", ()))]:
        engine.progress.close()
        name = report["input"].partition(":")[0]
        complain(level, message if message.startswith(name) else f"{report['input']}: {message}")


def _print(report: Report, settings: Settings, engine: Engine, values: bool) -> None:
    if settings.as_json or (values and "value" in report):
        if sys.stdout.isatty():
            engine.progress.close()
        if settings.as_json:
            print_json(report)
        else:
            print(printable(report["input"]), exact_text(report["value"]), sep="\t")
