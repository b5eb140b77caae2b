"""A command parses its line, makes one call, and has the outcome rendered."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

import click

from tensorcli.api.settings import MAIN, Request, Settings
from tensorcli.cli import instructions
from tensorcli.cli.options import COMMON, CONTAINERS, PRINT, READING, RUNNING, WRITING, OutputOption
from tensorcli.core.errors import UsageError

# Put before an argument that starts with a dash, so that click does not take it for an option. No argument holds one.
ESCAPE = "\0"


class Command(click.Command):
    """What it does is in `tensorcli.api.commands`, under the same name."""

    def __init__(self, name: str, help: str, *own: click.Parameter, writes: bool = True, skims: bool = False) -> None:
        """One that `skims` usually reads little of its inputs."""
        shared = [param for param in own if param in CONTAINERS]
        own = tuple(param for param in own if param not in shared)
        others: dict[str, Sequence[click.Parameter]] = {"Whole containers": shared, "Writing": WRITING * writes}
        others |= {"Reading": READING, "Running": RUNNING}
        common = [param for section in others.values() for param in section if param.name in COMMON]
        self._sections = {"Options": [*own], "Common": common}
        self._sections |= {title: [it for it in section if it not in common] for title, section in others.items()}
        super().__init__(name, params=[p for section in self._sections.values() for p in section], help=help)
        self._own, self._skims = own, skims

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let a program such as -x*2 and an address such as -[:5] stand as arguments."""
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        valued = {name for option in options if not option.is_flag for name in option.opts}
        letters = "".join(name[1] for option in options if option.is_flag for name in option.opts if len(name) == 2)
        # Before it looks among the short options, click searches for the nearest long one, which takes 2 ms.
        spelt_out = {option.opts[0]: option.opts[-1] for option in options} if "--" not in args else {}
        awaits_program, values, escaped = any(param.name == "program" for param in self.params), 0, []
        for arg in args:
            cluster = re.fullmatch(rf"-[{letters}]*(\w)", arg)
            takes_value = arg in valued or bool(cluster and f"-{cluster[1]}" in valued)
            is_option = takes_value or bool(
                re.fullmatch(r"--([a-z][\w-]+(=.*)?)?", arg, re.DOTALL) or (cluster and cluster[1] in letters)
            )
            if not values and not is_option and (awaits_program or arg.startswith(("-[", "-:"))):
                arg, awaits_program = ESCAPE + arg, False
            escaped.append(arg if values else spelt_out.get(arg, arg))
            values = values - 1 if values else takes_value + (arg == "--rename")
        return super().parse_args(ctx, escaped)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, params in self._sections.items():
            options = (param for param in params if isinstance(param, click.Option))
            if rows := [row for option in options if (row := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl([(f"{name:24}", re.sub(r"\s*\[\d+<=x.*\]$", "", text)) for name, text in rows])

    def invoke(self, ctx: click.Context) -> int | None:
        instructions.choose(ctx.params.get("program") or ctx.params.get("expression") or "")
        from tensorcli.cli.head_start import fetching

        with fetching(() if self._skims or ctx.params.get("explain") else self._arguments(ctx)):
            from tensorcli.api.run import run
            from tensorcli.cli.render.terminal import Terminal, render
            from tensorcli.core import passes, system

        given = {name: _unescaped(value) for name, value in ctx.params.items()}
        own = {param: given.pop(str(param.name)) for param in self._own if param is not PRINT}
        outputs = {str(param.name): value for param, value in own.items() if isinstance(param, OutputOption)}
        arguments = {str(param.name): value for param, value in own.items() if param.name not in outputs}
        request, settings = Request(str(self.name), arguments, _by_role(outputs)), Settings(**given)
        system.raise_open_file_limit()  # each input stays open, and `concat` may have thousands
        _hush_libraries(settings)
        try:
            with passes.numpy_settings(), closing(terminal := Terminal(request, settings)):
                outcome = run(request, settings, terminal)
                terminal.finish()
                render(outcome, settings)
        except UsageError as error:
            raise click.UsageError(str(error), ctx) from None
        return outcome.status

    def _arguments(self, ctx: click.Context) -> list[str]:
        given = (ctx.params[str(param.name)] for param in self._own if isinstance(param, click.Argument))
        return [text for value in given for text in (value if isinstance(value, tuple) else [value]) if text]


def _hush_libraries(settings: Settings) -> None:
    """What matters of their logs and warnings comes back as an error."""
    if settings.device == "cuda":
        warnings.filterwarnings("ignore", "All-NaN slice")
    if settings.scheduler:
        import logging

        with suppress(ImportError):
            import distributed  # noqa: F401  # it sets a level of its own
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module="distributed")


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
