"""`csr-pack`, `csr-resize` and `csr-unpack`."""

from collections.abc import Sequence

from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN
from tensorcli.core.errors import UsageError, counted
from tensorcli.core.regions import Shape
from tensorcli.core.sparse import Csr
from tensorcli.ir.value import Value, from_tensor
from tensorcli.ops.csr.functions import packed, padded, require_rank, resized
from tensorcli.ops.csr.members import from_members, members_of


def pack(
    session: Session, addresses: Sequence[str], expression: str | None, shape: Shape | None, **members: str | None
) -> None:
    given = [members[name] for name in ("crows", "cols", "values")]
    if any([*given, shape]) and (addresses or expression or not all([*given, shape])):
        raise UsageError("Give either an input, or all of --crows, --cols, --values and --shape.")
    if session.settings.everything:
        _pack_all(session, addresses, expression)
        return
    session.declare_outputs(needs_sparse=True)
    if shape:
        x = session.settle(from_members(shape, *map(session.open, filter(None, given))))
    else:
        x = _matrices(session, addresses, expression)
    _write(session, session.settle(packed(session.as_asked(x))))


def _pack_all(session: Session, addresses: Sequence[str], expression: str | None) -> None:
    from tensorcli.api.programs import EachTensor

    each = EachTensor(session, addresses, expression, lambda x, _: len(x.shape) in (2, 3))
    each.container.write(
        lambda member: {MAIN: from_tensor(session.settle(packed(session.as_asked(each.subject(member)))))},
        needs_sparse=True,
    )
    session.run({})


def resize(session: Session, addresses: Sequence[str], shape: Shape, nnz: int | None) -> None:
    session.declare_outputs(casts_any=True)
    result, dropped = session.settle(resized(session.as_asked(_matrices(session, addresses)), shape))
    session.facts["dropped"] = dropped
    if dropped:
        session.warn(
            f"{counted(dropped, 'entry', 'entries')} outside the new shape {'was' if dropped == 1 else 'were'} dropped"
        )
    _write(session, result if nnz is None else padded(result, nnz))


def unpack(session: Session, addresses: Sequence[str]) -> None:
    session.declare_outputs()
    x, members = _matrices(session, addresses), {}
    if any(map(session.wants, ("crows", "cols", "values"))):
        members = members_of(session.settle(packed(x, keep_zeros=True), [x] * session.wants(MAIN)))
    session.write({MAIN: x, **members})


def _matrices(session: Session, addresses: Sequence[str], expression: str | None = None) -> Value:
    x = session.subject(addresses, expression)
    with session.about_subject():
        require_rank(x.shape, "the tensor")
    return x


def _write(session: Session, result: Csr) -> None:
    session.write({MAIN: from_tensor(result), **members_of(result)}, sparse=[MAIN])
