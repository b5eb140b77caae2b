"""Choose NumPy's vector instructions, which can be done only before it is imported.

On AMD's Zen 4 its AVX-512 sort is up to six times slower than its AVX2 one, and little else gains from AVX-512.
"""

import os
import re
import sys

from tensorcli.core import machine

SETTING, OPPOSITE = "NPY_ENABLE_CPU_FEATURES", "NPY_DISABLE_CPU_FEATURES"
UP_TO_AVX2 = "X86_V3"
# These give the same bits either way. A program that calls any other keeps AVX-512: exp may round differently
# without it, and max may pick the other zero.
EXACT = (
    r"(nan)?(sort|argsort|median|quantile|percentile|argmin|argmax|sum|cumsum|mean|var|std)"
    r"|abs|sqrt|where|minimum|maximum|clip|isnan|isfinite|count_nonzero|take_along_axis|reshape|ravel|transpose"
    r"|astype|(u?int|float)\d+|if|else|and|or|not"
)


def is_exact(program: str) -> bool:
    """The parser needs NumPy, so this goes by the text. A call may hide in @FILE, or behind a comment or line break."""
    calls = re.findall(r"\b(\w+)[\s)]*\(", program)
    return not re.search(r"\*\*|[@#\\]", program) and all(re.fullmatch(EXACT, call) for call in calls)


def choose(program: str) -> None:
    if "numpy" in sys.modules or SETTING in os.environ or OPPOSITE in os.environ:
        return
    if machine.is_zen4() and is_exact(program):
        os.environ[SETTING] = UP_TO_AVX2
