"""The options that commands share, and the wrapper that gives each command its session."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import click

from tensorcli.cli import instructions
from tensorcli.formats.registry import WRITERS

# Put before an argument that starts with a dash, so that click does not take it for an option. No argument holds one.
ESCAPE = "\0"
MAIN = "output"


class Settings(NamedTuple):
    """The shared options."""

    quiet: bool
    as_json: bool
    threads: int | None
    memory: int | None
    scratch: str | None
    device: str
    scheduler: str | None
    raw: bool
    header: bool | None
    blank_rows: Literal["skip", "missing"] | None
    to: str | None = None
    dtype: str | None = None
    compress: bool = False
    force: bool = False
    in_place: bool = False
    each: bool = False
    skip_existing: bool = False


class Call(NamedTuple):
    """A command as it was typed: its own arguments, and the address for each role of output."""

    command: str
    arguments: dict[str, Any]
    outputs: dict[str, str]


class Size(click.ParamType):  # type: ignore[type-arg]
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([KMGT])i?)?B?", str(value).strip(), re.IGNORECASE)
        if not found or not (size := int(float(found[1]) * 1024 ** " KMGT".index((found[2] or " ").upper()))):
            self.fail(f"{value!r} is not a size such as 512M or 2G", param, ctx)
        return size


class Lengths(click.ParamType):  # type: ignore[type-arg]
    name = "shape"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, ...]:
        lengths = re.split(r"\s*[,x\N{MULTIPLICATION SIGN}]\s*", str(value).strip("()[], "))
        if not all(length.isascii() and length.isdigit() for length in lengths):
            self.fail(f"{value!r} is not a shape such as 400,250", param, ctx)
        return tuple(map(int, lengths))


class OutputOption(click.Option):
    """Names an output. The session takes all of these, by their parameter names."""


COUNT = click.IntRange(0, 2**63 - 1)


def output(*flags: str, help: str, multiple: bool = False) -> click.Option:
    return OutputOption(flags, metavar="[NAME=]OUT" if multiple else "OUT", help=help, multiple=multiple)


def flag(*flags: str, help: str) -> click.Option:
    return click.Option(flags, is_flag=True, help=help)


def number(*flags: str, help: str, metavar: str = "N", type: Any = COUNT, default: float | None = None) -> click.Option:
    return click.Option(flags, type=type, metavar=metavar, default=default, help=help)


def inputs(metavar: str = "INPUT...", required: bool = False) -> click.Argument:
    return click.Argument(["addresses"], nargs=-1, metavar=metavar, required=required)


def subject() -> list[click.Parameter]:
    """One input, or an expression of several."""
    help = "Work on this expression of the inputs, with no intermediate file."
    return [inputs(), click.Option(["-e", "--expression"], metavar="EXPR", help=help)]


def main_output(help: str = "Where the result goes. [default: standard output]") -> click.Option:
    return output("-o", "--output", help=help)


WRITING = [
    click.Option(["--to"], type=click.Choice(list(WRITERS)), metavar="FORMAT", help=f"{', '.join(WRITERS)}."),
    click.Option(["--dtype"], metavar="DTYPE", help="Cast the main result; a value that would be lost is an error."),
    flag("--compress", help="Deflate HDF5 and .npz outputs."),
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
    flag("--raw", help="Read values as stored: no scale or offset, and no cell is missing."),
    click.Option(["--header/--no-header"], default=None, help="Whether a text table has a header row."),
    click.Option(
        ["--blank-rows"],
        type=click.Choice(["skip", "missing"]),
        help="Whether a text row of bare separators is a spacer or missing cells.",
    ),
]
RUNNING = [
    flag("-q", "--quiet", help="Print no summary and no progress bar."),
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


class Command(click.Command):
    """Calls its function with a session and its own parameters."""

    def __init__(
        self, name: str, body: Callable[..., int | None], own: Sequence[click.Parameter], writes: bool
    ) -> None:
        self._sections = {"Options": own, "Writing": WRITING * writes, "Reading": READING, "Running": RUNNING}
        super().__init__(name, params=[p for section in self._sections.values() for p in section], help=body.__doc__)
        self.body, self._own = body, own

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let a program such as -x*2 and an address such as -[:5] stand as arguments."""
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        valued = {name for option in options if not option.is_flag for name in option.opts}
        letters = "".join(name[1] for option in options if option.is_flag for name in option.opts if len(name) == 2)
        # Before it looks among the short options, click searches for the nearest long one, which takes 2 ms.
        spelt_out = {option.opts[0]: option.opts[-1] for option in options} if "--" not in args else {}
        awaits_program, is_value, escaped = any(param.name == "program" for param in self.params), False, []
        for arg in args:
            cluster = re.fullmatch(rf"-[{letters}]*(\w)", arg)
            takes_value = arg in valued or bool(cluster and f"-{cluster[1]}" in valued)
            is_option = takes_value or bool(
                re.fullmatch(r"--([a-z][\w-]+(=.*)?)?", arg, re.DOTALL) or (cluster and cluster[1] in letters)
            )
            if not is_value and not is_option and (awaits_program or arg.startswith(("-[", "-:"))):
                arg, awaits_program = ESCAPE + arg, False
            escaped.append(arg if is_value else spelt_out.get(arg, arg))
            is_value = takes_value and not is_value
        return super().parse_args(ctx, escaped)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, params in self._sections.items():
            options = (param for param in params if isinstance(param, click.Option))
            if rows := [row for option in options if (row := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl([(f"{name:24}", re.sub(r"\s*\[\d+<=x.*\]$", "", text)) for name, text in rows])

    def invoke(self, ctx: click.Context) -> int | None:
        instructions.choose(ctx.params.get("program") or ctx.params.get("expression") or "")
        from tensorcli.cli.engine import Engine
        from tensorcli.cli.session import Session

        given = {name: _unescaped(value) for name, value in ctx.params.items()}
        own = {param: given.pop(str(param.name)) for param in self._own}
        outputs = {str(param.name): value for param, value in own.items() if isinstance(param, OutputOption)}
        arguments = {str(param.name): value for param, value in own.items() if param.name not in outputs}
        call, settings = Call(str(self.name), arguments, _by_role(outputs)), Settings(**given)
        if settings.skip_existing and not settings.each:
            raise click.UsageError("--skip-existing needs --each.")
        for address in call.outputs.values():
            if not settings.each and (field := re.search(r"\{(stem|name|parent)\}", address)):
                raise click.UsageError(f"{field[0]} in an output needs --each.")
        with Engine(call.command, settings) as engine:
            if settings.each:
                from tensorcli.cli import batch

                return batch.run(call, settings, engine)
            with Session(call, settings, engine) as session:
                status = self.body(session, **arguments)
            session.announce()
            return status


def _by_role(outputs: Mapping[str, str | tuple[str, ...] | None]) -> dict[str, str]:
    typed: list[tuple[str, str]] = []
    for role, given in outputs.items():
        if isinstance(given, tuple):
            typed += map(_variable_and_address, given)
        elif given is not None:
            typed.append((role, given))
    roles = [role for role, _ in typed]
    # One variable may go to several outputs, so a repeat is told apart by its place.
    return {f"{role}={n}" if role in roles[:n] else role: text for n, (role, text) in enumerate(typed)}


def _variable_and_address(text: str) -> tuple[str, str]:
    """`NAME=OUT`, unless the whole of it lies in a folder that exists, such as lr=0.1/."""
    name, equals, address = text.partition("=")
    in_folder = os.path.isdir(text.partition("/")[0]) and "/" in text
    return (name, address) if equals and name.isidentifier() and not in_folder else (MAIN, text)


def _unescaped(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_unescaped, value))
    return value.removeprefix(ESCAPE) if isinstance(value, str) else value


def command(name: str, *own: click.Parameter, writes: bool = True) -> Callable[[Callable[..., int | None]], Command]:
    return lambda body: Command(name, body, own, writes)


def exclusive(**given: object) -> None:
    """Refuse options that contradict each other."""
    named = [f"--{name.replace('_', '-')}" for name, value in given.items() if value is not None and value is not False]
    if len(named) > 1:
        raise click.UsageError(f"{named[0]} and {named[1]} do not go together.")
