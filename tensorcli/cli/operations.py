"""The operations' commands, with their options and help."""

import click

from tensorcli.cli.command import Command
from tensorcli.cli.options import CONTAINERS, PRINT, Lengths, axis, flag, inputs, main_output, number, output, subject

sort = Command(
    "sort",
    """Sort along an axis: stable, with NaN last in both directions.

    \b
      tensorcli sort logits.npy --top 5 -o best.npy --indices which.npy
    """,
    *subject(),
    axis("The axis to sort along. [default: the last]"),
    flag("--flat", help="Sort all elements as one lane."),
    flag("--descending", help="Largest first."),
    number("--top", metavar="K", help="Keep each lane's K largest, largest first."),
    number("--bottom", metavar="K", help="Keep each lane's K smallest, smallest first."),
    main_output("Where the sorted values go. [default: standard output]"),
    output("--indices", help="Where each value came from, as int64."),
    *CONTAINERS,
)

unsort = Command(
    "unsort",
    """Put sorted values back: the inverse and backward pass of sort.

    \b
      tensorcli sort logits.npy --top 5 -o best.npy --indices which.npy
      tensorcli unsort best.npy --indices which.npy --size 10 -o masked.npy
    """,
    inputs("INPUT", required=True),
    click.Option(["--indices"], metavar="IN", required=True, help="The indices that sort gave."),
    axis("The axis that was sorted. [default: the last]", default=-1),
    number("--size", help="Each lane's length before --top or --bottom; the rest is zero."),
    main_output(),
)


def _extremum_command(name: str, extreme: str) -> Command:
    return Command(
        name,
        f"""The index of the first {extreme}, flat or along an axis.

    \b
      tensorcli {name} logits.npy --axis -1 -o predictions.npy
    """,
        *subject(),
        axis("The axis to search along. [default: all, giving the flat index]"),
        number("--input-dims", type=click.IntRange(1, 64), help="One sample has N axes, and --axis counts within it."),
        flag("--keepdims", help="Keep the searched axis, at length 1."),
        flag("--skip-nan", help="Ignore NaN, which otherwise wins; a lane of nothing else gives -1."),
        flag("--backward", help="Write the gradient with respect to the input, which is zero."),
        main_output("Where the indices go. [default: standard output]"),
        output("--values", help=f"Where each {extreme} itself goes."),
    )


where = Command(
    "where",
    """The coordinates of the true elements, one row for each.

    \b
      tensorcli where -e 'x > 2000' scan.h5:/data --to tsv
    """,
    *subject(),
    flag("--count", help="Give only the number of true elements."),
    number("--limit", help="Stop after the first N."),
    main_output("Where the coordinates go. [default: standard output]"),
    output("--values", help="Where the first input's elements at those places go."),
)

csr_pack = Command(
    "csr-pack",
    """Pack a matrix, or a batch of them, as CSR.

    \b
      tensorcli csr-pack 'counts.h5:/X[:400]' -o counts.npz
    """,
    *subject(),
    click.Option(["--crows"], metavar="IN", help="Row pointers, from 0 in each matrix of a batch."),
    click.Option(["--cols"], metavar="IN", help="Column indices."),
    click.Option(["--values"], metavar="IN", help="The entries' values."),
    click.Option(["--shape"], type=Lengths(), help="The dense shape of those members, such as 2,3,4."),
    main_output("A .npz, HDF5 or .h5ad address. [default: standard output]"),
    *CONTAINERS,
)


def _member_outputs() -> list[click.Option]:
    return [
        output("--crows", help="Where the row pointers go; they start at 0 in each matrix of a batch."),
        output("--cols", help="Where the column indices go."),
        output("--values", help="Where the entries' values go."),
    ]


csr_resize = Command(
    "csr-resize",
    """Crop or pad a sparse tensor; entries keep their coordinates.

    \b
      tensorcli csr-resize counts.h5 --shape 400,250 -o small.npz
    """,
    inputs("INPUT", required=True),
    click.Option(["--shape"], type=Lengths(), required=True, help="The new shape, such as 400,250."),
    number("--nnz", help="Pad the columns and values with zeros to this length."),
    main_output(),
    *_member_outputs(),
)

csr_unpack = Command(
    "csr-unpack",
    """A sparse tensor as a dense one, or as its three members.

    \b
      tensorcli csr-pack counts.h5 -o counts.npz
      tensorcli csr-unpack counts.npz --crows p.npy --cols c.npy --values d.npy
    """,
    inputs("INPUT", required=True),
    main_output("Where the dense tensor goes."),
    *_member_outputs(),
)

evaluate = Command(
    "eval",
    """Compute a NumPy expression, or several assignments that share their passes.

    PROGRAM is text, or @FILE. An input goes by its NAME=, its dataset's name or its file's stem; a lone one is also x.

    \b
      tensorcli eval 'mean(argmax(logits, axis=1) == y)' logits.npy y=labels.npy
    """,
    click.Argument(["program"]),
    inputs("[[NAME=]INPUT]..."),
    output("-o", "--output", multiple=True, help="Where a variable goes; without NAME=, the last value."),
    PRINT,
    *CONTAINERS,
)

COMMANDS = [
    *(sort, unsort, _extremum_command("argmax", "maximum"), _extremum_command("argmin", "minimum"), where),
    *(csr_pack, csr_resize, csr_unpack, evaluate),
]
