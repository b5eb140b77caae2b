"""Draw docs/terminal.svg from what the commands print in a terminal: python samples/picture.py"""

import os
import pty
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

SAMPLES = Path(__file__).resolve().parent
EXAMPLES = [
    "info --stats scan.h5",
    "plot -e 'mean(x, axis=0)' scan.h5:/data",
    "sort logits.npy --top 3 -o best.npy --indices which.npy",
    "check diverged.safetensors",
]
COLUMNS = 80
CELL_WIDTH, LINE_HEIGHT, BORDER = 8, 16, 16
BACKGROUND, FOREGROUND = (24, 26, 33), (216, 220, 228)
RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN = map(
    tuple, map(bytes.fromhex, ["ff6b6b", "8fd17a", "e8c46b", "6cb2f7", "c792ea", "5ccfd6"])
)
THEME = TerminalTheme(BACKGROUND, FOREGROUND, [BACKGROUND, RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN, FOREGROUND])
BARS = "▁▂▃▄▅▆▇█"


def printed(example):
    """What a command writes to a pseudo-terminal."""
    child, terminal = pty.fork()
    if not child:
        settings = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "COLUMNS": str(COLUMNS), "PYTHONUTF8": "1"}
        os.environ.pop("NO_COLOR", None)
        os.execve(sys.executable, [sys.executable, "-m", "tensorcli", *shlex.split(example)], os.environ | settings)
    output = b""
    try:
        while piece := os.read(terminal, 1 << 16):
            output += piece
    except OSError:  # how Linux says that the other end has closed
        pass
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) not in (0, 1):
        sys.exit(output.decode())
    return Text.from_ansi(output.decode().replace("\r\n", "\n").rstrip())


def shapes(segment, x, y):
    """Rules and blocks are drawn, and each letter has its place, so that any font will do."""
    style = segment.style
    ink = (style.color.get_truecolor(THEME) if style and style.color else THEME.foreground_color).hex
    paint = f'fill="{ink}"' + ' opacity=".6"' * bool(style and style.dim)

    def box(left, top, width, height, paint=paint):
        return f'<rect x="{left}" y="{y + top:g}" width="{width}" height="{height:g}" {paint}/>'

    for run in re.finditer(rf"([{BARS}▀─])\1*|[│├┤└]|[^ {BARS}▀─│├┤└]+", segment.text):
        left, width, mark = x + CELL_WIDTH * run.start(), CELL_WIDTH * len(run[0]), run[0][0]
        middle, half = left + CELL_WIDTH // 2, LINE_HEIGHT // 2
        if mark == "▀":
            yield box(left, 0, width, half) + box(left, half, width, half, f'fill="{style.bgcolor.triplet.hex}"')
        elif mark in BARS:
            height = (BARS.index(mark) + 1) * (LINE_HEIGHT - 2) / len(BARS)
            yield box(left, LINE_HEIGHT - 1 - height, width, height)
        elif mark == "─":
            yield box(left, half, width, 1)
        elif mark in "│├┤└":
            yield box(middle, 0, 1, half if mark == "└" else LINE_HEIGHT)
            yield box(left if mark == "┤" else middle, half, CELL_WIDTH // 2, 1) * (mark != "│")
        else:
            places, weight = range(left, left + width, CELL_WIDTH), ' font-weight="bold"' * bool(style and style.bold)
            yield f'<text x="{" ".join(map(str, places))}" y="{y + 12}" {paint}{weight}>{escape(run[0])}</text>'


def svg(lines):
    width, height = CELL_WIDTH * max(map(len, lines)) + 2 * BORDER, LINE_HEIGHT * len(lines) + 2 * BORDER
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
    yield f'<rect width="{width}" height="{height}" rx="8" fill="{THEME.background_color.hex}"/>'
    yield '<g font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="13" shape-rendering="crispEdges">'
    console = Console()
    for number, line in enumerate(lines):
        x, drawn = BORDER, []
        for segment in line.render(console):
            drawn += shapes(segment, x, BORDER + LINE_HEIGHT * number)
            x += CELL_WIDTH * segment.cell_length
        yield "".join(drawn)
    yield "</g></svg>\n"


with tempfile.TemporaryDirectory() as folder:
    os.chdir(shutil.copytree(SAMPLES, folder, dirs_exist_ok=True))
    parts = [Text.assemble(("$ ", "green"), (f"tensorcli {line}\n", "bold"), printed(line)) for line in EXAMPLES]
(SAMPLES.parent / "docs/terminal.svg").write_text("\n".join(svg(Text("\n\n").join(parts).split())), "utf-8")
