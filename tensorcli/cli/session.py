"""One run of a command: it opens the inputs, plans the outputs, commits them and reports."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import click

from tensorcli.cli import summary
from tensorcli.cli.engine import Engine
from tensorcli.cli.messages import complain
from tensorcli.cli.options import MAIN, Call, Settings
from tensorcli.cli.results import Results, Written, parse_outputs
from tensorcli.core import dtypes
from tensorcli.core.errors import Error, about
from tensorcli.expr import shaping
from tensorcli.expr.casts import as_asked, astype
from tensorcli.expr.value import Value, as_value, from_tensor
from tensorcli.formats.address import STANDARD_STREAM, split_label
from tensorcli.formats.base import ReadOptions
from tensorcli.formats.destinations import Output
from tensorcli.formats.inputs import Input, Inputs
from tensorcli.ops.tally import Tally
from tensorcli.plan.planner import Planner

if TYPE_CHECKING:
    from tensorcli.expr.interpreter import Interpreter


class Opened(NamedTuple):
    address: str
    label: str | None
    input: Input
    value: Value


class Session:
    def __init__(self, call: Call, settings: Settings, engine: Engine) -> None:
        self.command, self.settings, self._engine = call.command, settings, engine
        self.workspace = engine.workspace
        self.planner = Planner(self.workspace)
        self.inputs = Inputs(self.workspace, ReadOptions(settings.raw, settings.header, settings.blank_rows))
        self.results = Results(self.planner, settings)
        self.opened: list[Opened] = []
        self.facts: dict[str, Any] = {}
        self.dtype = dtypes.named(settings.dtype) if settings.dtype else None
        self._typed_outputs = call.outputs or {MAIN: "-"}
        self.outputs: dict[str, Output] = {}
        self._written: list[Written] | None = None
        self._warnings: list[str] = []
        self._subject = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with ExitStack() as cleanup:
            cleanup.callback(self.inputs.close)
            cleanup.callback(self.results.close)
            cleanup.callback(self._engine.progress.close)
            if not failure and self._written is not None:
                self.inputs.verify()
                self._engine.progress.close()
                self.results.commit(self.inputs.give_way)

    def finish_reading(self) -> None:
        """Fail if an input turns out to be damaged. Nothing is committed or reported before this."""
        self.inputs.verify()
        self._engine.progress.close()

    def declare_outputs(self, needs_sparse: bool = False) -> list[str]:
        """Refuse outputs that cannot be written, before any input is read. Gives their roles."""
        self.outputs = self.results.declare(self._typed_outputs, needs_sparse)
        if self.dtype and MAIN not in self.outputs and self.command not in ("eval", "csr-resize"):
            raise Error("--dtype casts the main result, which is not written; add -o, or leave --dtype out")
        return list(self.outputs)

    def container_output(self) -> Output:
        """The main output as it was typed, for a command that names the tensors in it."""
        return parse_outputs(self._typed_outputs, self.settings, default="npz")[MAIN]

    def fresh_planner(self) -> Planner:
        """For work on one of many tensors, so that what it keeps between passes is let go afterwards."""
        return Planner(self.workspace.fresh())

    def wants(self, role: str) -> bool:
        return role in self.outputs

    def open(self, text: str) -> Value:
        label, address = split_label(text)
        found = self.inputs.open(address)
        value = from_tensor(found.tensor)
        if found.items is not None:
            with about(address):
                value = shaping.sliced(value, found.items)
        self.opened.append(Opened(address, label, found, value))
        return value

    def subject(self, addresses: Sequence[str], expression: str | None = None) -> Value:
        """What a command works on: its one input, or an expression of its inputs."""
        if expression is not None:
            self._subject = "the expression"
            return self.interpret(expression, addresses).result
        if len(addresses) != 1:
            several = f"Got {len(addresses)} inputs, and without -e there must be one."
            raise click.UsageError(several if addresses else "Missing an input.", click.get_current_context(True))
        value = self.open(addresses[0])
        self._subject = self.opened[-1].address
        return value

    def about_subject(self) -> AbstractContextManager[None]:
        return about(self._subject)

    def interpret(self, program: str, addresses: Sequence[str]) -> Interpreter:
        from tensorcli.expr.interpreter import Interpreter, read_program

        parsed = read_program(program)
        for address in addresses:
            self.open(address)
        return Interpreter(self.planner, parsed, self._variables())

    def _variables(self) -> dict[str, Value | Error]:
        sharing: dict[str, list[Opened]] = {}
        for opened in self.opened:
            sharing.setdefault(opened.label or opened.input.nickname, []).append(opened)
        if len(self.opened) == 1 or self.settings.each:
            sharing.setdefault("x", self.opened[:1])
        return {
            name: self._operand(first)
            if not others
            else Error(
                f"{first.address} and {others[0].address} are both called {name}; name them, as in a={first.address}"
            )
            for name, (first, *others) in sharing.items()
        }

    def _operand(self, opened: Opened) -> Value:
        """A 0-d result comes down a pipe as text. Beside other inputs it takes their type again, as if typed in."""
        found, value = opened.input, opened.value
        is_piped_number = found.path == STANDARD_STREAM and found.reader.format == "text" and found.tensor.shape == (1,)
        if is_piped_number and found.items is None and len(self.opened) > 1 and not value.missing:
            return as_value(found.tensor.read((range(1),)).item())
        return value

    def as_asked(self, value: Value) -> Value:
        """The main result in the dtype of `--dtype`."""
        return as_asked(value, self.dtype)

    def write(
        self, results: Mapping[str, Value], watched: Mapping[str, Value] | None = None, sparse: Collection[str] = ()
    ) -> dict[str, Tally]:
        """Write the results that have an output. `watched` are tallied in the same passes; `sparse` may stay CSR."""
        for role in self.outputs:
            self.add(role, results[role], may_stay_sparse=role in sparse)
        return self.run(watched or {})

    def add(self, role: str, value: Value, may_stay_sparse: bool) -> None:
        """In `eval` every output is a main one."""
        output, is_main = self.outputs[role], role == MAIN or self.command == "eval"
        value = self.as_asked(value) if is_main and self.dtype else self._like_replaced(value, output)
        self.results.add(role, output, value, may_stay_sparse)
        for opened in self.opened:
            self._warn_of_surprises(opened, output, self._typed_outputs[role])

    def _warn_of_surprises(self, opened: Opened, output: Output, typed: str) -> None:
        name = opened.input.name
        if opened.address == typed and name and name != output.name:
            self.warn(f"added {output}, and left {name} as it was; to replace it, write to {typed}:{name}")
        elif output.format == "h5ad" and opened.input.path.endswith(".h5ad") and not os.path.exists(output.path):
            self.warn(f"{output.path} has only the matrix, without the names and annotations of {opened.input.path}")

    def run(self, watched: Mapping[str, Value]) -> dict[str, Tally]:
        self._written, tallies = self.results.run(watched, tallied=self._shows_summary() or self.settings.as_json)
        return tallies

    def _like_replaced(self, value: Value, output: Output) -> Value:
        """An output that replaces an input keeps its dtype, if both are floats or both are integers."""
        for opened in self.opened:
            kinds = {dtypes.kind(each.dtype) for each in (value, opened.value)}
            same_kind = kinds == {"f"} or kinds == {"c"} or kinds <= {"i", "u"}
            if same_kind and output.replaces(opened.input.path, opened.input.name):
                return astype(value, opened.value.dtype)
        return value

    def warn(self, message: str) -> None:
        self._warnings.append(message)

    @property
    def warnings(self) -> list[str]:
        return [*self.inputs.warnings, *self._warnings, *self.results.warnings]

    def _shows_summary(self) -> bool:
        return not self.settings.quiet and not self.settings.as_json and not self.results.goes_down_a_pipe

    def report(self) -> summary.Report:
        figures = self._engine.figures()
        return summary.collect(self.command, self.opened, self._written or [], self.facts, self.warnings, figures)

    def announce(self) -> None:
        """After the commit, show what was written. A command that writes no tensor has printed its own report."""
        if self._written is not None:
            self.results.show_previews()
            if self._shows_summary() or self.settings.as_json:
                summary.show(self.report(), self.settings.as_json)
        sys.stdout.flush()
        for message in self.warnings:
            complain("warning", message)
