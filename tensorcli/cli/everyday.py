"""The commands for looking at files, comparing them and moving them about."""

import click

from tensorcli.cli.command import Command
from tensorcli.cli.options import CHOOSING, CONTAINERS, axis, flag, inputs, main_output, number, subject

TOLERANCE = click.FloatRange(0, 1e300)

info = Command(
    "info",
    """List every tensor in each file, from headers alone.

    \b
      tensorcli info scan.h5 model.safetensors --stats
    """,
    inputs("FILE...", required=True),
    flag("--stats", help="Read the values too: range, mean, deviation, zeros, NaN, Inf and a histogram."),
    flag("--attrs", help="Add the attributes of each file and tensor."),
    *CHOOSING,
    writes=False,
    skims=True,
)

show = Command(
    "show",
    """Print values with their indices, reading only what is shown.

    \b
      tensorcli show 'scan.h5:/data[0, 10:20, 30:40]'
    """,
    *subject(),
    writes=False,
    skims=True,
)

plot = Command(
    "plot",
    """Draw a line for 1-D, a heat map for 2-D, or a histogram.

    A large input is reduced in one pass, in a way that keeps a single outlier or NaN visible.

    \b
      tensorcli plot -e 'max(x, axis=0)' scan.h5:/data
    """,
    *subject(),
    flag("--hist", help="A histogram, for any rank."),
    click.Option(["-o", "--output", "picture"], metavar="FILE.png", help="Draw to a PNG file; needs matplotlib."),
    flag("-f", "--force", help="Replace an existing file."),
    writes=False,
)

diff = Command(
    "diff",
    """Compare two tensors, or two containers or folders by name.

    Exact by default, and NaN equals NaN. Exits with 0 if they agree and with 1 if they differ.

    \b
      tensorcli diff logits.npy runs/epoch2.h5:/logits --rtol 1e-5 --atol 1e-8
    """,
    click.Argument(["a"]),
    click.Argument(["b"]),
    number("--rtol", metavar="R", type=TOLERANCE, default=0.0, help="Allow an error of R times |B|."),
    number("--atol", metavar="A", type=TOLERANCE, default=0.0, help="Allow an error of A, on top of that."),
    number("--top", help="Show only the N tensors that differ most, by relative L2 error."),
    *CHOOSING,
    writes=False,
)

check = Command(
    "check",
    """Test a condition on every element of every tensor.

    Exits with 0 if it holds everywhere and with 1 if it does not.

    \b
      tensorcli check model.safetensors -e 'abs(x) < 1e4'
    """,
    inputs("FILE...", required=True),
    click.Option(
        ["-e", "--expression"],
        metavar="EXPR",
        default="isfinite(x)",
        help="What must hold of each tensor, x. [default: isfinite(x)]",
    ),
    *CHOOSING,
    writes=False,
)

convert = Command(
    "convert",
    """Copy a tensor, or a whole container, to another format.

    \b
      tensorcli convert 'scan.h5:/data[::2]' -o frames.npy
    """,
    inputs("INPUT", required=True),
    main_output(),
    *CONTAINERS,
)

concat = Command(
    "concat",
    """Join tensors along an axis, or along a new one.

    \b
      tensorcli concat runs/*.h5 --stack -o history.npy
    """,
    inputs(required=True),
    axis("The axis to join along. [default: 0]", default=0),
    flag("--stack", help="Join along a new axis, at that place."),
    main_output(),
)

COMMANDS = [info, show, plot, diff, check, convert, concat]
