"""The commands for looking at files, comparing them and moving them about."""

from typing import TYPE_CHECKING

import click

from tensorcli.cli.options import MAIN, command, exclusive, flag, inputs, main_output, number, subject

if TYPE_CHECKING:
    from tensorcli.cli.session import Session

type Addresses = tuple[str, ...]
TOLERANCE = click.FloatRange(0, 1e300)


@command(
    "info",
    inputs("FILE...", required=True),
    flag("--stats", help="Read the values too: range, mean, deviation, zeros, NaN, Inf and a histogram."),
    writes=False,
)
def info(session: Session, addresses: Addresses, stats: bool) -> int:
    """List every tensor in each file, from headers alone.

    \b
      tensorcli info scan.h5 model.safetensors --stats
    """
    from tensorcli.cli.reports.info import report

    return report(session, addresses, stats)


@command("show", *subject(), writes=False)
def show(session: Session, addresses: Addresses, expression: str | None) -> None:
    """Print values with their indices, reading only what is shown.

    \b
      tensorcli show 'scan.h5:/data[0, 10:20, 30:40]'
    """
    from tensorcli.cli.reports.show import report

    report(session, session.subject(addresses, expression), expression or addresses[0])


@command(
    "plot",
    *subject(),
    flag("--hist", help="A histogram, for any rank."),
    click.Option(["-o", "--output", "picture"], metavar="FILE.png", help="Draw to a PNG file; needs matplotlib."),
    flag("-f", "--force", help="Replace an existing file."),
    writes=False,
)
def plot(
    session: Session, addresses: Addresses, expression: str | None, hist: bool, picture: str | None, force: bool
) -> None:
    """Draw a line for 1-D, a heat map for 2-D, or a histogram.

    A large input is reduced in one pass, in a way that keeps a single outlier or NaN visible.

    \b
      tensorcli plot -e 'max(x, axis=0)' scan.h5:/data
    """
    from tensorcli.cli.reports.plot import report

    report(session, addresses, expression, hist, picture, force)


@command(
    "diff",
    click.Argument(["a"]),
    click.Argument(["b"]),
    number("--rtol", metavar="R", type=TOLERANCE, default=0.0, help="Allow an error of R times |B|."),
    number("--atol", metavar="A", type=TOLERANCE, default=0.0, help="Allow an error of A, on top of that."),
    writes=False,
)
def diff(session: Session, a: str, b: str, rtol: float, atol: float) -> int:
    """Compare two tensors, or two containers by name.

    Exact by default, and NaN equals NaN. Exits with 0 if they agree and with 1 if they differ.

    \b
      tensorcli diff logits.npy runs/epoch2.h5:/logits --rtol 1e-5 --atol 1e-8
    """
    from tensorcli.cli.reports.diff import report

    if rtol != rtol or atol != atol:
        raise click.UsageError("A tolerance cannot be NaN.")
    return report(session, a, b, rtol, atol)


@command(
    "check",
    inputs("FILE...", required=True),
    click.Option(
        ["-e", "--expression"],
        metavar="EXPR",
        default="isfinite(x)",
        help="What must hold of each tensor, x. [default: isfinite(x)]",
    ),
    writes=False,
)
def check(session: Session, addresses: Addresses, expression: str) -> int:
    """Test a condition on every element of every tensor.

    Exits with 0 if it holds everywhere and with 1 if it does not.

    \b
      tensorcli check model.safetensors -e 'abs(x) < 1e4'
    """
    from tensorcli.cli.reports.check import report

    return report(session, addresses, expression)


@command(
    "convert",
    inputs("INPUT", required=True),
    flag("--all", "everything", help="Every tensor of a container."),
    flag("--merge", help="With --all, keep the output's tensors that the input lacks."),
    flag("--replace", help="With --all, drop all that the output file or group held."),
    main_output(),
)
def convert(session: Session, addresses: Addresses, everything: bool, merge: bool, replace: bool) -> None:
    """Copy a tensor, or a whole container, to another format.

    \b
      tensorcli convert 'scan.h5:/data[::2]' -o frames.npy
    """
    from tensorcli.cli import conversion

    if len(addresses) > 1:
        raise click.UsageError(f"Got {len(addresses)} inputs, and convert takes one; name the output with -o.")
    exclusive(merge=merge, replace=replace)
    if everything:
        conversion.convert_all(session, addresses, "merge" if merge else "replace" if replace else None)
    elif merge or replace:
        raise click.UsageError(f"--{'merge' if merge else 'replace'} needs --all.")
    else:
        conversion.convert_one(session, addresses[0])


@command(
    "concat",
    inputs(required=True),
    number("--axis", type=int, default=0, help="The axis to join along. [default: 0]"),
    flag("--stack", help="Join along a new axis, at that place."),
    main_output(),
)
def concat(session: Session, addresses: Addresses, axis: int, stack: bool) -> None:
    """Join tensors along an axis, or along a new one.

    \b
      tensorcli concat runs/*.h5 --stack -o history.npy
    """
    from tensorcli.ops.concat import concat

    session.declare_outputs()
    named = [(address, session.open(address)) for address in addresses]
    session.write({MAIN: concat(session.planner, named, axis, stack)}, sparse=[MAIN])


COMMANDS = [info, show, plot, diff, check, convert, concat]
