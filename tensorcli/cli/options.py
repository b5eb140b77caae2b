"""The options that commands share."""

import re
from typing import Any

import click

from tensorcli.api.settings import OUTPUT_FORMATS, parse_size
from tensorcli.core.errors import UsageError


class Size(click.ParamType):  # type: ignore[type-arg]
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return parse_size(value)
        except UsageError as error:
            self.fail(str(error), param, ctx)


class Lengths(click.ParamType):  # type: ignore[type-arg]
    name = "shape"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, ...]:
        lengths = re.split(r"\s*[,x\N{MULTIPLICATION SIGN}]\s*", str(value).strip("()[], "))
        if not all(length.isascii() and length.isdigit() for length in lengths):
            self.fail(f"{value!r} is not a shape such as 400,250", param, ctx)
        return tuple(map(int, lengths))


class Axis(click.ParamType):  # type: ignore[type-arg]
    name = "axis"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int | str:
        """A number, or else a name."""
        return int(value) if re.fullmatch(r"[-+]?[0-9]{1,30}", str(value).strip()) else str(value)


class OutputOption(click.Option):
    """Names an output. The session takes all of these, by their parameter names."""


COUNT = click.IntRange(0, 2**63 - 1)


def output(*flags: str, help: str, multiple: bool = False) -> click.Option:
    return OutputOption(flags, metavar="[NAME=]OUT" if multiple else "OUT", help=help, multiple=multiple)


def flag(*flags: str, help: str) -> click.Option:
    return click.Option(flags, is_flag=True, help=help)


def number(*flags: str, help: str, metavar: str = "N", type: Any = COUNT, default: float | None = None) -> click.Option:
    return click.Option(flags, type=type, metavar=metavar, default=default, help=help)


def axis(help: str, default: int | None = None) -> click.Option:
    return number("--axis", help=help, metavar="AXIS", type=Axis(), default=default)


def inputs(metavar: str = "INPUT...", required: bool = False) -> click.Argument:
    return click.Argument(["addresses"], nargs=-1, metavar=metavar, required=required)


def subject() -> list[click.Parameter]:
    """One input, or an expression of several."""
    help = "Work on this expression of the inputs, with no intermediate file."
    return [inputs(), click.Option(["-e", "--expression"], metavar="EXPR", help=help)]


def main_output(help: str = "Where the result goes. [default: standard output]") -> click.Option:
    return output("-o", "--output", help=help)


def repeated(name: str, help: str, metavar: str = "GLOB") -> click.Option:
    return click.Option([name], multiple=True, metavar=metavar, nargs=len(metavar.split()), help=help)


# `--help` shows these before the rest of their sections.
COMMON = {"to", "dtype", "force", "each", "quiet", "as_json", "memory"}
PRINT = click.Option(["--print", "printed"], metavar="A,B", help="Print variables as a table, in the form of --to.")
CHOOSING = [
    repeated("--only", "Take only the tensors whose names match."),
    repeated("--skip", "Leave out those whose names match."),
]
CONTAINERS = [
    flag("--all", "everything", help="Run once for each tensor of the first input, and write a container."),
    *CHOOSING,
    repeated("--apply", "Work on those that match, and copy the rest. In addresses, {1} is what the first * matched."),
    repeated("--rename", "Change the names in the output.", "REGEX NEW"),
    flag("--merge", help="Keep the output's tensors that the result lacks."),
    flag("--replace", help="Drop all that the output file or group held."),
]
WRITING = [
    click.Option(["--to"], type=click.Choice(OUTPUT_FORMATS), metavar="FORMAT", help=f"{', '.join(OUTPUT_FORMATS)}."),
    click.Option(["--dtype"], metavar="DTYPE", help="Cast the main result; a value that would be lost is an error."),
    flag("--labels", help="Give CSV and TSV a header and a column of labels; where and argmax then print labels."),
    flag("--compress", help="Deflate HDF5, netCDF, .npz and TIFF outputs."),
    click.Option(["--chunks"], metavar="N,N,...", help="Of an HDF5, netCDF or Zarr output; -1 is a whole axis."),
    click.Option(["--codec"], metavar="NAME[:LEVEL]", help="For the same: gzip, zstd, lz4, bitshuffle or none."),
    click.Option(["--shard-size"], type=Size(), help="Of the shards of a .safetensors.index.json. [default: 5G]"),
    flag("-f", "--force", help="Replace an existing file, dataset or member."),
    flag("--in-place", help="Add to an HDF5 file without copying it first; a crash can then damage it."),
    flag(
        "--each",
        help="Run once for each match of the first input, a quoted pattern or @LIST. "
        "Outputs may use {stem}, {name} and {parent}.",
    ),
    flag("--skip-existing", help="With --each, skip a file whose outputs all exist."),
]
READING = [
    click.Option(["--as", "layout"], metavar="DTYPE[:SHAPE]", help="Read raw values, as in uint16 or '>u2:-1,64,80'."),
    number("--offset", default=0, help="With --as, skip so many bytes first."),
    flag("--raw", help="Read values as stored: no scale or offset, and no cell is missing."),
    flag("--ignore-labels", help="Pair inputs by position, whatever their axes are called and labelled."),
    click.Option(["--header/--no-header"], default=None, help="Whether a text table has a header row."),
    click.Option(
        ["--blank-rows"],
        type=click.Choice(["skip", "missing"]),
        help="Whether a text row of bare separators is a spacer or missing cells.",
    ),
]
RUNNING = [
    flag("-q", "--quiet", help="Print no summary and no progress bar."),
    flag("--explain", help="Print the plan, and compute and write nothing."),
    flag("--json", "as_json", help="Print the report as one line of JSON on standard output."),
    click.Option(
        ["--threads"],
        type=click.IntRange(1, 4096),
        metavar="N",
        envvar="TENSORCLI_THREADS",
        help="How many to compute on. [default: the CPUs that this process may use]",
    ),
    click.Option(
        ["--memory"],
        type=Size(),
        envvar="TENSORCLI_MEMORY",
        help="A budget such as 2G. [default: half of what is available]",
    ),
    click.Option(
        ["--scratch"],
        type=click.Path(exists=True, file_okay=False),
        metavar="DIR",
        envvar="TENSORCLI_SCRATCH",
        help="Where what exceeds the budget is kept. [default: beside the output]",
    ),
    click.Option(
        ["--device"],
        type=click.Choice(["auto", "cpu", "cuda"]),
        default="auto",
        envvar="TENSORCLI_DEVICE",
        help="Where to compute. [default: auto]",
    ),
    click.Option(
        ["--scheduler"],
        metavar="ADDRESS",
        envvar="TENSORCLI_SCHEDULER",
        help="Run on a Dask cluster: tcp://HOST:PORT, or local to start one.",
    ),
]
