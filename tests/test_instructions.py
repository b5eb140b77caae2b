"""Leaving AVX-512 unused must change no result."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND

from tensorcli.cli import instructions
from tensorcli.core import machine

EXACT = ["", "sort(x) * 2 / 3", "np.nanmedian(abs(x), axis=0)", "x.astype(float32).sum()", "1 if (x > 0) else (2)"]
INEXACT = [
    "sort(exp(x))",
    "x ** 0.5",
    "(tanh)(x)",
    "x.log ()",
    "@program.txt",
    "(exp # sort\n(x))",
    "power(x, y)",
    "nanmax(x)",
]


@pytest.mark.parametrize("program", EXACT + INEXACT)
def test_only_exact_programs_are_moved(program):
    assert instructions.is_exact(program) == (program in EXACT)


@pytest.mark.skipif(not machine.is_zen4(), reason="other processors are left as they are")
@pytest.mark.parametrize(("program", "expected"), [("sort(x)", "False"), ("exp(x)", "True")])
def test_numpy_heeds_the_choice(program, expected):
    script = f"""from tensorcli.cli.instructions import choose; choose({program!r})
from numpy.lib.introspect import opt_func_info
current = opt_func_info("^exp$", "float32")["exp"]["ff"]["current"]
print("512" in current or "V4" in current)"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == (expected, "")


@pytest.mark.skipif(not machine.is_zen4(), reason="other processors are left as they are")
def test_a_child_process_inherits_the_choice_without_a_warning():
    script = """from tensorcli.cli.instructions import choose; choose("")
import subprocess, sys
child = "import numpy; print(numpy.show_config('dicts')['SIMD Extensions']['found'])"
subprocess.run([sys.executable, "-W", "error", "-c", child])"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert not done.stderr and "512" not in done.stdout and ("V3" in done.stdout or "AVX2" in done.stdout)


@pytest.mark.skipif(" avx512f " not in Path("/proc/cpuinfo").read_text(), reason="needs AVX-512")
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_exact_functions_give_the_same_bits_either_way(cli, rng, dtype):
    values = rng.normal(size=(2, 50, 999))
    np.save("x.npy", (values[0] + 1j * values[1] if "complex" in dtype else values[0]).astype(dtype))
    terms = ["x * x + x / 3", "abs(x)", "sqrt(abs(x)) % 0.3", "sort(x)", "cumsum(x)", "median(abs(x), 1)"]
    terms += [f"{name}(x, {axis})" for name in ("sum", "mean", "std", "nansum") for axis in (0, 1)]
    program = "; ".join(f"v{number} = {term}" for number, term in enumerate(terms))
    assert instructions.is_exact(program)
    for name, setting in (("a", {instructions.OPPOSITE: ""}), ("b", {instructions.SETTING: instructions.UP_TO_AVX2})):
        outputs = [word for number in range(len(terms)) for word in ("-o", f"v{number}={name}.npz:v{number}")]
        subprocess.run([*COMMAND, "eval", program, "x.npy", *outputs, "-q"], env=os.environ | setting, check=True)
    with np.load("a.npz") as a, np.load("b.npz") as b:
        assert [a[key].tobytes() for key in a] == [b[key].tobytes() for key in a]
