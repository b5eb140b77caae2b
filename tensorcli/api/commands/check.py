"""`check`."""

from collections.abc import Sequence

from tensorcli.api.members import Listed, attempts, members_at, spelt_out, value_of
from tensorcli.api.session import Session
from tensorcli.api.settings import Outcome, Report
from tensorcli.core.errors import Error, Located
from tensorcli.expr.interpreter import Interpreter, read_program
from tensorcli.formats.inputs import nickname
from tensorcli.ir.later import call
from tensorcli.ops.compare import failures_of


def check(session: Session, addresses: Sequence[str], expression: str) -> Outcome:
    """A tensor that cannot be read is an error, but the others are still checked."""
    program, tensors, skipped = read_program(expression), list[Report](), list[str]()

    def check_member(member: Listed) -> Report:
        value = value_of(session, member)
        condition = Interpreter(program, {"x": value, nickname(member.path, member.name): value}).result
        failures = session.settle(call(failures_of, condition))
        return {"shape": value.shape, "dtype": value.dtype.name, **failures._asdict()}

    def check_file(address: str) -> None:
        members = members_at(session, address)
        checked = [member for member in members if not member.may_be_passed_over or len(members) == 1]
        if not checked:
            raise Located(f"{address}: holds no numeric tensor")
        skipped.extend(sorted({it.address for it in members} - {it.address for it in checked}))
        file_name = session.inputs.reader(checked[0].path).name
        for member, found in attempts(checked, check_member):
            if isinstance(found, Error):
                found = {"error": str(found) if str(found).startswith(file_name) else f"{member.address}: {found}"}
            tensors.append({"address": member.address, **found})
        session.inputs.release(checked[0].path)

    for address, failure in attempts(spelt_out(addresses), check_file):
        if failure:
            tensors.append({"address": address, "error": str(failure)})
    errors = tuple(tensor["error"] for tensor in tensors if "error" in tensor)
    status = 2 if errors else int(any(tensor["failed"] for tensor in tensors))
    report = {"command": "check", "expression": expression, "ok": not status, "tensors": tensors, "skipped": skipped}
    return Outcome("check", report, status, errors)
