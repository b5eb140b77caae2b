"""The command group, and the one place where a failure becomes a message and an exit status."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

import click

from tensorcli import __version__
from tensorcli.api.settings import concealed
from tensorcli.cli import everyday, operations
from tensorcli.cli.completion import completion
from tensorcli.cli.messages import complain
from tensorcli.core import signals
from tensorcli.core.errors import describe_failure, suggestion

SECTIONS: dict[str, Sequence[click.Command]] = {
    "Operations": operations.COMMANDS,
    "Everyday commands": everyday.COMMANDS,
    "Setting up": [completion],
}
COMMANDS = {str(command.name): command for commands in SECTIONS.values() for command in commands}


class Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {args[0]}{suggestion(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{command.name:10}", command.get_short_help_str(66)) for command in commands])


@click.group(
    "tensorcli",
    cls=Commands,
    commands=list(COMMANDS.values()),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Each command's --help has its options and an example.",
)
@click.version_option(__version__, "--version", message="tensorcli %(version)s")
def tensorcli() -> None:
    """Sort, search, pack and compute on tensors in files of any size.

    An input is FILE, then perhaps :NAME, then perhaps a slice: a.npy, 'run.h5:/x[::2, 10:20]', or - for a pipe.
    """


def run(argv: Sequence[str]) -> int:
    try:
        with signals.unwinding():
            try:
                # Not by click's `main`, which has its own ideas of exit status.
                with tensorcli.make_context("tensorcli", [*map(concealed, argv)]) as context:
                    status = tensorcli.invoke(context)
            finally:
                sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except signals.Signalled as signalled:
        return _end_by(signalled.args[0])
    except BrokenPipeError, SystemExit:  # rich turns a closed pipe into an exit
        return _end_by(signal.SIGPIPE)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        help_line = f" See {error.ctx.command_path} --help." if error.ctx else ""
        message = error.format_message().replace("\0", "")
        complain("error", message + ("" if message.endswith((".", "?", "?)")) else ".") + help_line)
        return 2
    except Exception as error:
        complain("error", describe_failure(error))
        return 2
    return status or 0


def _end_by(number: int) -> int:
    with suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    return 128 + number
