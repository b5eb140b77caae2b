"""`check`."""

from collections.abc import Iterator, Sequence

from tensorcli.cli.messages import complain, place_text, print_json
from tensorcli.cli.screen import Screen, text
from tensorcli.cli.session import Session
from tensorcli.cli.summary import Report
from tensorcli.cli.tables import Column, print_table
from tensorcli.core.dtypes import NotNumeric
from tensorcli.core.errors import Error, Named, UnknownName, counted, listing, stems_from
from tensorcli.expr.interpreter import Interpreter, read_program
from tensorcli.expr.syntax import Program, ProgramError
from tensorcli.expr.value import from_tensor
from tensorcli.ops.compare import check


def report(session: Session, addresses: Sequence[str], expression: str) -> int:
    """A tensor that cannot be read is an error, but the others are still checked."""
    program = read_program(expression)
    tensors: list[Report] = []
    skipped: list[str] = []
    for address in addresses:
        try:
            tensors += _check_file(session, address, program, skipped)
        except ProgramError:
            raise
        except Error as error:
            tensors.append({"address": address, "error": str(error)})
    session.finish_reading()
    errors, failing = ([tensor for tensor in tensors if tensor.get(key)] for key in ("error", "failed"))
    if session.settings.as_json:
        ok = not errors and not failing
        print_json({"command": "check", "expression": expression, "ok": ok, "tensors": tensors, "skipped": skipped})
    elif not session.settings.quiet:
        _print(expression, failing, len(tensors) - len(errors), bool(errors), skipped)
    for tensor in errors:
        complain("error", tensor["error"])
    return 2 if errors else int(bool(failing))


def _check_file(session: Session, address: str, program: Program, skipped: list[str]) -> Iterator[Report]:
    path, members = session.inputs.select(address)
    reader, is_sliced = session.inputs.reader(path), session.inputs.is_sliced(address)
    names = [name for name, member in members.items() if not isinstance(member, NotNumeric) or len(members) == 1]
    if not names:
        raise Named(f"{address}: holds no numeric tensor")
    skipped += [reader.label(name) for name in sorted(members.keys() - names)]
    for name in names:
        label, planner = address if is_sliced else reader.label(name), session.fresh_planner()
        try:
            value = session.open(address) if is_sliced else from_tensor(session.inputs.tensor(path, name))
            names_for_it = {"x": value, session.inputs.member(path, name).nickname: value}
            failures = check(planner, Interpreter(planner, program, names_for_it).result)
        except Error as error:
            if stems_from(error, UnknownName):
                raise  # the same for every tensor
            yield {"address": label, "error": str(error) if str(error).startswith(reader.name) else f"{label}: {error}"}
        else:
            yield {"address": label, "shape": value.shape, "dtype": value.dtype.name, **failures._asdict()}
    session.inputs.release(path)


def _print(expression: str, failing: list[Report], checked: int, had_errors: bool, skipped: list[str]) -> None:
    screen, tensors = Screen(), counted(checked, "tensor")
    columns = [Column("tensor", "cyan", key=True), Column("failing", "red", right=True), Column("of", right=True)]
    print_table(screen, [*columns, Column("first at")], [*map(_row, failing)])
    if skipped:
        screen.print(text(f"not checked: {listing(skipped)}; info says why", "yellow"))
    if failing:
        screen.print(text(f"{expression} fails in {len(failing):,} of {tensors}", "bold red"))
    elif not had_errors:
        screen.print(text(f"{expression} holds in {tensors}", "green"))
    elif checked:
        screen.print(text(f"{expression} holds in the {tensors} that could be checked", "yellow"))


def _row(tensor: Report) -> dict[str, str]:
    counts = {"failing": f"{tensor['failed']:,}", "of": f"{tensor['size']:,}"}
    return {"tensor": tensor["address"], **counts, "first at": place_text(tensor["first"])}
