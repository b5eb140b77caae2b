"""One run of a command: it opens the inputs, plans the outputs, commits them and reports."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from tensorcli.api.reports import Opened, Written, bytes_read, summary
from tensorcli.api.results import Results, parse_outputs
from tensorcli.api.settings import MAIN, Onlooker, Outcome, Request, Settings
from tensorcli.core import dtypes, notices
from tensorcli.core.errors import Error, UsageError, about
from tensorcli.core.sparse import Scattered
from tensorcli.core.tensor import Tensor
from tensorcli.execute.computation import Computation, Unexplained
from tensorcli.execute.engine import Engine
from tensorcli.formats.address import STANDARD_STREAM, split_label
from tensorcli.formats.destinations import Output
from tensorcli.formats.inputs import Input, Inputs
from tensorcli.formats.patterns import expanded, is_pattern
from tensorcli.ir.graph import Node
from tensorcli.ir.later import Eventually, Later, waited_for
from tensorcli.ir.value import Items, Value, as_value, from_tensor
from tensorcli.ops import shaping
from tensorcli.ops.elementwise.casts import as_asked, astype
from tensorcli.ops.tally import Tally

if TYPE_CHECKING:
    from tensorcli.expr.interpreter import Interpreter
    from tensorcli.expr.syntax import Program
    from tensorcli.formats.many import ManyInputs


def engine_for(settings: Settings, onlooker: Onlooker, may_start_processes: bool = True) -> Engine:
    means = settings.threads, settings.memory, settings.scratch, settings.device, settings.scheduler
    return Engine(*means, may_start_processes, onlooker.watching)


def value_of(found: Input) -> Value:
    return from_tensor(found.tensor).named(found.names)


def _sliced(value: Value, items: tuple[Any, ...]) -> Value:
    if not value.names:
        return shaping.sliced(value, items)
    from tensorcli.ops.names.selecting import indexed

    result: Value = indexed(value, items)
    return result


def open_input(
    open: Callable[[str], Input],
    address: str,
    label: str | None = None,
    stand_in: Callable[[Tensor], Tensor] | None = None,
) -> Opened:
    found = open(address)
    value = value_of(found._replace(tensor=stand_in(found.tensor)) if stand_in else found)
    if found.items is not None:
        with about(address):
            value = _sliced(value, found.items)
    return Opened(address, label, found, value)


def _ordered_entries(tensor: Scattered) -> Later[list[Node]]:
    from tensorcli.ops.sort.runs import ordered_entries

    return ordered_entries(tensor)


class Session:
    def __init__(self, request: Request, settings: Settings, engine: Engine, onlooker: Onlooker) -> None:
        self.command, self.settings, self._engine, self.onlooker = request.command, settings, engine, onlooker
        self.workspace, self.budget = engine.workspace, engine.budget
        self._computation = Computation(self.workspace, _ordered_entries, settings.explain)
        self.settle, self.side_by_side = self._computation.settle, self._computation.side_by_side
        self.inputs = Inputs(self.workspace, settings.reading)
        self._cleanup = ExitStack()
        self._many: list[ManyInputs] = []
        self.table: tuple[Sequence[str], Iterator[Sequence[Any]]] | None = None  # to print once all else is done
        self.lenders: list[Inputs] = []  # of inputs that outlive the session
        self.results = Results(self._computation, self.workspace, settings, onlooker, engine.reuse)
        self.opened: list[Opened] = []
        self.facts: dict[str, Any] = {}
        self.dtype = dtypes.named(settings.dtype) if settings.dtype else None
        self._typed_outputs = request.outputs or ({MAIN: "-"} if settings.printed is None else {})
        self.outputs: dict[str, Output] = {}
        self._written: list[Written] = []
        self._warnings: dict[str, None] = {}  # an ordered set
        self._subject = ""

    def perform(self, body: Callable[[Session], Outcome | None]) -> Outcome:
        """A body that gives no outcome has written tensors. They are committed unless an input proves damaged."""
        outcome = None
        with closing(self.inputs), closing(self.results), self._cleanup as cleanup:
            cleanup.callback(self.onlooker.pause)
            cleanup.enter_context(notices.listener.set(self.warn))
            with suppress(Unexplained):
                outcome = body(self)
            if self.settings.explain:
                errors = outcome.errors if outcome else ()
                return Outcome("plan", self._computation.explanation(), 2 * bool(errors), errors, self._all_warnings())
            for verify in (it.verify for each in ([self.inputs], self.lenders, self._many) for it in each):
                verify()
            self.onlooker.pause()
            if not outcome:
                self.results.commit(self._give_way)
            if self.table:
                self.onlooker.print_rows(*self.table)
        return (outcome or self._summary())._replace(warnings=self._all_warnings())

    def _give_way(self, targets: Sequence[str]) -> None:
        for inputs in (self.inputs, *self.lenders):
            inputs.require_current(targets)
        self.inputs.close()

    def declare_outputs(self, needs_sparse: bool = False, casts_any: bool = False) -> list[str]:
        """Refuse outputs that cannot be written, before any input is read. Gives their roles.

        `casts_any` is for a command in which `--dtype` is not only for the main result.
        """
        self.outputs = self.results.declare(self._typed_outputs, needs_sparse)
        if self.dtype and MAIN not in self.outputs and not casts_any:
            raise Error("--dtype casts the main result, which is not written; add -o, or leave --dtype out")
        return list(self.outputs)

    def container_outputs(self) -> dict[str, Output]:
        """As they were typed, for a command that names the tensors in them."""
        return parse_outputs(self._typed_outputs, self.settings, default="npz")

    def wants(self, role: str) -> bool:
        return role in self.outputs

    def open(self, text: str) -> Value:
        reuse, place = self._engine.reuse, len(self.opened)
        stand_in = partial(reuse.standing_for, place=place) if reuse else None
        self.opened.append(opened := open_input(self.inputs.open, *split_label(text)[::-1], stand_in))
        return opened.value

    def open_each(self, text: str) -> list[tuple[str, Value]]:
        """The tensors that a pattern or a list stands for, or else the one at an address. Each has its address."""
        label, pattern = split_label(text)
        if not is_pattern(pattern):
            return [(text, self.open(text))]
        from tensorcli.formats.many import MOST_OPEN, ManyInputs

        found, opening = expanded(pattern), self.inputs.open
        for output in (it for it in self.outputs.values() if it.is_remote or os.path.exists(it.path)):
            if any(output.is_at(path) for path, _ in found):
                raise Error(f"{output.path}: is the output and also matches {pattern}; write elsewhere")
        if len(found) > MOST_OPEN:
            self._many.append(many := ManyInputs(partial(Inputs, self.workspace, self.settings.reading)))
            self._cleanup.callback(many.close)
            opening = many.open
        first, values, nbytes = None, [], 0
        for path, rest in found:
            opened = open_input(opening, path + rest, label)
            first, nbytes = first or opened, nbytes + bytes_read(opened)
            values.append((opened.address, opened.value))
        assert first
        self.opened.append(first._replace(address=pattern, files=len(found), nbytes=nbytes))
        return values

    def subject(
        self, addresses: Sequence[str], expression: str | None = None, reads_first_input_again: bool = False
    ) -> Value:
        """What a command works on: its one input, or an expression of its inputs."""
        if expression is not None:
            self._subject = "the expression"
            (result,) = self.interpret(expression, addresses, [None])
            return self.settle(result, self.opened[0].value if reads_first_input_again else ())
        if len(addresses) != 1:
            several = f"Got {len(addresses)} inputs, and without -e there must be one."
            raise UsageError(several if addresses else "Missing an input.")
        if is_pattern(address := split_label(addresses[0])[1]):
            raise UsageError(
                f"{address} stands for many files; add --each to take them in turn, or join them with concat."
            )
        value = self.open(addresses[0])
        self._subject = self.opened[-1].address
        return value

    def axis(self, value: Value, axis: int | str | None) -> Any:
        """That of `--axis`, as a number."""
        if not isinstance(axis, str):
            return axis
        from tensorcli.ops.names.pairing import axis_of

        return axis_of(value.names, axis)

    def about_subject(self) -> AbstractContextManager[None]:
        return about(self._subject)

    def interpret(self, text: str, addresses: Sequence[str], wanted: Sequence[str | None]) -> list[Eventually[Value]]:
        """Some variables of a program. None stands for its last value."""
        from tensorcli.expr.interpreter import read_program

        def results(inputs: Sequence[Any]) -> list[Eventually[Value]]:
            self.facts.pop("seeds", None)
            return [*map(self.interpreter(program, names, inputs).variable, wanted)]

        program, names = read_program(text), self.names_of(addresses)
        if not self.settings.each:  # opening text reads it, so typos come first
            results([Later(self.open, address) for address in addresses])
        operands = [self._operand(address, len(addresses)) for address in addresses]
        nodes = [
            it.node
            for it in operands
            if isinstance(it, Value) and not (it.names or it.missing or it.literal is not None)
        ]
        if not self._engine.reuse or len(nodes) < len(operands):
            return results(operands)
        key = program, *wanted, *nodes, *(it for it in names.items() if any(it[0] in line for line in program.lines))
        return self._engine.reuse.recalled(
            key, lambda: results(operands), lambda made: not waited_for(made) and "seeds" not in self.facts
        )

    def names_of(self, addresses: Sequence[str]) -> dict[str, int | Error]:
        """The input that each name in a program stands for."""
        sharing: dict[str, list[int]] = {}
        for place, (label, address) in enumerate(map(split_label, addresses)):
            sharing.setdefault(label or ("x" if is_pattern(address) else self.inputs.nickname_of(address)), []).append(
                place
            )
        if len(addresses) == 1 or self.settings.each or self.settings.everything:
            sharing.setdefault("x", [0])
        bare = [split_label(address)[1] for address in addresses]
        return {
            name: Error(f"{bare[first]} and {bare[others[0]]} are both called {name}; name them, as in a={bare[first]}")
            if others
            else first
            for name, (first, *others) in sharing.items()
        }

    def interpreter(
        self, program: Program, names: Mapping[str, int | Error], inputs: Sequence[Any], subject: str = ""
    ) -> Interpreter:
        from tensorcli.expr.interpreter import Interpreter

        given = {name: it if isinstance(it, Error) else inputs[it] for name, it in names.items()}
        found = Interpreter(program, given, subject)
        if found.seeds:
            self.facts.setdefault("seeds", []).extend(found.seeds)
        return found

    def _operand(self, address: str, inputs: int) -> Value | Items:
        """A 0-d result comes down a pipe as text. Beside other inputs it takes their type again, as if typed in."""
        if is_pattern(split_label(address)[1]):
            return Items(value for _, value in self.open_each(address))
        value, found = self.open(address), self.opened[-1].input
        is_piped_number = found.path == STANDARD_STREAM and found.reader.format == "text" and found.tensor.shape == (1,)
        if is_piped_number and found.items is None and inputs > 1 and not value.missing:
            return as_value(found.tensor.read((range(1),)).item())
        return value

    def as_asked(self, value: Value) -> Value:
        """The main result in the dtype of `--dtype`."""
        return as_asked(value, self.dtype).named(value.names)

    def write(
        self, results: Mapping[str, Value], watched: Mapping[str, Value] | None = None, sparse: Collection[str] = ()
    ) -> dict[str, Tally]:
        """Write the results that have an output. `watched` are tallied in the same passes; `sparse` may stay CSR."""
        watched = watched or {}
        for role in self.outputs:
            self.add(role, results[role], role in sparse, [*results.values(), *watched.values()])
        return self.run(watched)

    def add(self, role: str, value: Value, may_stay_sparse: bool, beside: Sequence[Value] = ()) -> None:
        """`beside` are the other values that are yet to be computed."""
        output = self.outputs[role]
        more: Iterable[tuple[Output, Value]] = ()
        is_cast = self.dtype and (role == MAIN or value.dtype == self.dtype)
        value = self.as_asked(value) if is_cast else self._like_replaced(value, output).named(value.names)
        if value.names:
            from tensorcli.api import named_outputs

            self.outputs[role], value, more = named_outputs.arranged(
                output, value, self._typed_outputs[role], self.opened
            )
        self.results.add(role, self.outputs[role], value, may_stay_sparse, beside)
        for own, annotation in more:
            if own not in self.outputs.values():
                self.results.add_output(own)
                self.results.add("annotation", own, annotation, True, beside)
        for opened in self.opened if not output.is_stream and not self.settings.explain else ():
            self._warn_of_surprises(opened, output, self._typed_outputs[role])

    def _warn_of_surprises(self, opened: Opened, output: Output, typed: str) -> None:
        name = opened.input.name
        if opened.address == typed and name and name != output.name and output.format != "netcdf":
            self.warn(f"added {output}, and left {name} as it was; to replace it, write to {typed}:{name}")

    def run(self, watched: Mapping[str, Value]) -> dict[str, Tally]:
        self._written, tallies = self.results.run(watched, self._is_summarised())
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
        self._warnings[message] = None

    def _all_warnings(self) -> tuple[str, ...]:
        return (
            *self.inputs.warnings,
            *(it for many in self._many for it in many.warnings),
            *self._warnings,
            *self.results.warnings,
        )

    def _is_summarised(self) -> bool:
        is_only_a_table = not self._typed_outputs
        return self.settings.as_json or not (self.settings.quiet or self.results.goes_down_a_pipe or is_only_a_table)

    def _summary(self) -> Outcome:
        figures = self._engine.figures()
        report = summary(self.command, self.opened, self._written, self.facts, self._all_warnings(), figures)
        return Outcome("summary" * self._is_summarised(), report, exhibits=tuple(self.results.previews))
