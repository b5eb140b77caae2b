"""The operations' commands. Each imports its op only when it runs, so that `--help` stays quick."""

from typing import TYPE_CHECKING

import click

from tensorcli.cli.options import (
    MAIN,
    Command,
    Lengths,
    command,
    exclusive,
    flag,
    inputs,
    main_output,
    number,
    output,
    subject,
)
from tensorcli.core.errors import Error, about, counted

if TYPE_CHECKING:
    from tensorcli.cli.session import Session
    from tensorcli.core.sparse import Csr

type Addresses = tuple[str, ...]


@command(
    "sort",
    *subject(),
    number("--axis", type=int, help="The axis to sort along. [default: the last]"),
    flag("--flat", help="Sort all elements as one lane."),
    flag("--descending", help="Largest first."),
    number("--top", metavar="K", help="Keep each lane's K largest, largest first."),
    number("--bottom", metavar="K", help="Keep each lane's K smallest, smallest first."),
    main_output("Where the sorted values go. [default: standard output]"),
    output("--indices", help="Where each value came from, as int64."),
)
def sort(
    session: Session,
    addresses: Addresses,
    expression: str | None,
    axis: int | None,
    flat: bool,
    descending: bool,
    top: int | None,
    bottom: int | None,
) -> None:
    """Sort along an axis: stable, with NaN last in both directions.

    \b
      tensorcli sort logits.npy --top 5 -o best.npy --indices which.npy
    """
    from tensorcli.expr.ordering import sorted_lanes

    exclusive(axis=axis, flat=flat)
    exclusive(top=top, bottom=bottom)
    exclusive(descending=descending, bottom=bottom)
    session.declare_outputs()
    roles = [*filter(session.wants, (MAIN, "indices"))]
    x, axis = session.subject(addresses, expression), None if flat else -1 if axis is None else axis
    with session.about_subject():
        most = bottom if top is None else top
        results = sorted_lanes(x, axis, descending or top is not None, MAIN in roles, "indices" in roles, most)
    session.write(dict(zip(roles, results, strict=True)))


@command(
    "unsort",
    inputs("INPUT", required=True),
    click.Option(["--indices"], metavar="IN", required=True, help="The indices that sort gave."),
    number("--axis", type=int, default=-1, help="The axis that was sorted. [default: the last]"),
    number("--size", help="Each lane's length before --top or --bottom; the rest is zero."),
    main_output(),
)
def unsort(session: Session, addresses: Addresses, indices: str, axis: int, size: int | None) -> None:
    """Put sorted values back: the inverse and backward pass of sort.

    \b
      tensorcli sort logits.npy --top 5 -o best.npy --indices which.npy
      tensorcli unsort best.npy --indices which.npy --size 10 -o masked.npy
    """
    from tensorcli.ops.unsort import unsort

    session.declare_outputs()
    values, order = session.subject(addresses), session.open(indices)
    with about(f"{addresses[0]} with {indices}"):
        session.write({MAIN: unsort(values, order, axis, size)})


def _extremum_command(name: str, extreme: str) -> Command:
    def find(
        session: Session,
        addresses: Addresses,
        expression: str | None,
        axis: int | None,
        input_dims: int | None,
        keepdims: bool,
        skip_nan: bool,
        backward: bool,
    ) -> None:
        import numpy as np

        from tensorcli.expr import creation, missing, reductions
        from tensorcli.ops.argmax import sample_axis

        session.declare_outputs()
        x = session.subject(addresses, expression)
        with session.about_subject():
            axis = sample_axis(x.shape, axis, input_dims)
            indices, values = reductions.extremum(name == "argmax", skip_nan, x, axis, keepdims)
        if backward:
            session.write({MAIN: creation.full(x.shape, 0, missing.as_written(x).dtype), "values": values})
            return
        watched = {} if x.is_integer else {"values": missing.replaced_by(values, 0)}
        watched |= {"indices": indices} if axis is None else {}
        watched |= {"empty": missing.with_nan(creation.full_like(values, 0, np.dtype("f4")))} if x.missing else {}
        tallies = session.write({MAIN: indices, "values": values}, watched)
        if x.missing and tallies["empty"].nan:
            session.facts["missing lanes"] = tallies["empty"].nan
        if axis is None and (index := tallies["indices"].minimum) >= 0:
            session.facts["coordinates"] = [int(at) for at in np.unravel_index(index, x.shape)]
        lanes = 0 if x.is_integer else tallies["values"].nan
        if lanes and skip_nan:
            session.facts["lanes with only NaN"] = lanes
        elif lanes:
            session.warn(f"NaN won in {counted(lanes, 'lane')} of {indices.node.size:,}; --skip-nan ignores it")

    find.__doc__ = f"""The index of the first {extreme}, flat or along an axis.

    \b
      tensorcli {name} logits.npy --axis -1 -o predictions.npy
    """
    return command(
        name,
        *subject(),
        number("--axis", type=int, help="The axis to search along. [default: all, giving the flat index]"),
        number("--input-dims", type=click.IntRange(1, 64), help="One sample has N axes, and --axis counts within it."),
        flag("--keepdims", help="Keep the searched axis, at length 1."),
        flag("--skip-nan", help="Ignore NaN, which otherwise wins; a lane of nothing else gives -1."),
        flag("--backward", help="Write the gradient with respect to the input, which is zero."),
        main_output("Where the indices go. [default: standard output]"),
        output("--values", help=f"Where each {extreme} itself goes."),
    )(find)


@command(
    "where",
    *subject(),
    flag("--count", help="Give only the number of true elements."),
    number("--limit", help="Stop after the first N."),
    main_output("Where the coordinates go. [default: standard output]"),
    output("--values", help="Where the first input's elements at those places go."),
)
def where(session: Session, addresses: Addresses, expression: str | None, count: bool, limit: int | None) -> None:
    """The coordinates of the true elements, one row for each.

    \b
      tensorcli where -e 'x > 2000' scan.h5:/data --to tsv
    """
    from tensorcli.ops import where

    session.declare_outputs()
    exclusive(count=count, values=session.wants("values"))
    condition = session.subject(addresses, expression)
    if count:
        hits = where.count(condition, limit)
        session.facts["hits"] = int(session.write({MAIN: hits}, {"hits": hits})["hits"].minimum)
        return
    if session.wants("values") and not addresses:
        raise Error("--values takes the first input's elements, and there is no input")
    results = where.where(
        session.planner, condition, session.opened[0].value if session.wants("values") else None, limit
    )
    session.facts["hits"] = results[0].shape[0]
    session.write(dict(zip((MAIN, "values"), results, strict=False)))


@command(
    "csr-pack",
    *subject(),
    click.Option(["--crows"], metavar="IN", help="Row pointers, from 0 in each matrix of a batch."),
    click.Option(["--cols"], metavar="IN", help="Column indices."),
    click.Option(["--values"], metavar="IN", help="The entries' values."),
    click.Option(["--shape"], type=Lengths(), help="The dense shape of those members, such as 2,3,4."),
    main_output("A .npz, HDF5 or .h5ad address. [default: standard output]"),
)
def csr_pack(
    session: Session, addresses: Addresses, expression: str | None, shape: tuple[int, ...] | None, **members: str | None
) -> None:
    """Pack a matrix, or a batch of them, as CSR.

    \b
      tensorcli csr-pack 'counts.h5:/X[:400]' -o counts.npz
    """
    from tensorcli.ops import csr

    given = [members[name] for name in ("crows", "cols", "values")]
    if any([*given, shape]) and (addresses or expression or not all([*given, shape])):
        raise click.UsageError("Give either an input, or all of --crows, --cols, --values and --shape.")
    session.declare_outputs(needs_sparse=True)
    if shape:
        x = csr.from_members(session.planner, shape, *map(session.open, filter(None, given)))
    else:
        x = session.subject(addresses, expression)
        with session.about_subject():
            csr.require_rank(x.shape, "the tensor")
    _write_csr(session, csr.packed(session.planner, session.as_asked(x)))


def _member_outputs() -> list[click.Option]:
    return [
        output("--crows", help="Where the row pointers go; they start at 0 in each matrix of a batch."),
        output("--cols", help="Where the column indices go."),
        output("--values", help="Where the entries' values go."),
    ]


@command(
    "csr-resize",
    inputs("INPUT", required=True),
    click.Option(["--shape"], type=Lengths(), required=True, help="The new shape, such as 400,250."),
    number("--nnz", help="Pad the columns and values with zeros to this length."),
    main_output(),
    *_member_outputs(),
)
def csr_resize(session: Session, addresses: Addresses, shape: tuple[int, ...], nnz: int | None) -> None:
    """Crop or pad a sparse tensor; entries keep their coordinates.

    \b
      tensorcli csr-resize counts.h5 --shape 400,250 -o small.npz
    """
    from tensorcli.ops import csr

    session.declare_outputs()
    x = session.subject(addresses)
    with session.about_subject():
        csr.require_rank(x.shape, "the tensor")
    result, dropped = csr.resized(session.planner, session.as_asked(x), shape)
    session.facts["dropped"] = dropped
    if dropped:
        session.warn(
            f"{counted(dropped, 'entry', 'entries')} outside the new shape {'was' if dropped == 1 else 'were'} dropped"
        )
    _write_csr(session, result if nnz is None else csr.padded(session.planner, result, nnz))


@command("csr-unpack", inputs("INPUT", required=True), main_output("Where the dense tensor goes."), *_member_outputs())
def csr_unpack(session: Session, addresses: Addresses) -> None:
    """A sparse tensor as a dense one, or as its three members.

    \b
      tensorcli csr-pack counts.h5 -o counts.npz
      tensorcli csr-unpack counts.npz --crows p.npy --cols c.npy --values d.npy
    """
    from tensorcli.ops import csr

    session.declare_outputs()
    x, members = session.subject(addresses), {}
    with session.about_subject():
        csr.require_rank(x.shape, "the tensor")
    if any(map(session.wants, ("crows", "cols", "values"))):
        session.planner.spool_streams([x.node] * session.wants(MAIN))
        members = csr.members_of(csr.packed(session.planner, x, keep_zeros=True))
    session.write({MAIN: x, **members})


def _write_csr(session: Session, result: Csr) -> None:
    from tensorcli.expr.value import from_tensor
    from tensorcli.ops import csr

    session.write({MAIN: from_tensor(result), **csr.members_of(result)}, sparse=[MAIN])


@command(
    "eval",
    click.Argument(["program"]),
    inputs("[[NAME=]INPUT]..."),
    output("-o", "--output", multiple=True, help="Where a variable goes; without NAME=, the last value."),
)
def evaluate(session: Session, program: str, addresses: Addresses) -> None:
    """Compute a NumPy expression, or several assignments, in one pass.

    PROGRAM is text, or @FILE. An input goes by its NAME=, its dataset's name or its file's stem; a lone one is also x.

    \b
      tensorcli eval 'mean(argmax(logits, axis=1) == y)' logits.npy y=labels.npy
    """
    roles = session.declare_outputs()
    interpreter = session.interpret(program, addresses)
    names = {role: role.partition("=")[0] for role in roles}
    results = {role: interpreter.result if name == MAIN else interpreter.variable(name) for role, name in names.items()}
    session.write(results, sparse=roles)


COMMANDS = [
    *(sort, unsort, _extremum_command("argmax", "maximum"), _extremum_command("argmin", "minimum"), where),
    *(csr_pack, csr_resize, csr_unpack, evaluate),
]
