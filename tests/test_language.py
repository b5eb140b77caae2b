"""The rules of the expression language. Its functions are in test_functions.py."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from scipy import special
from support import assert_same, load, npy_bytes, store


@pytest.fixture
def saved(cli):
    """Save arrays under their names, and give their addresses."""

    def save(**arrays):
        for name, array in arrays.items():
            np.save(name, array)
        return [f"{name}.npy" for name in arrays]

    return save


@pytest.mark.parametrize(
    ("program", "x", "expected"),
    [
        ("x[0] - x[1]", np.uint16([3, 5]), np.int32(-2)),
        ("x + x", np.uint8([200]), np.uint16([400])),
        ("abs(x)", np.int8([-128]), np.int16([128])),
        ("x + x", np.array([True]), np.uint8([2])),
        ("-x", np.uint8([1]), np.int16([-1])),
        ("x * x", np.uint32([2**32 - 1]), np.uint64([(2**32 - 1) ** 2])),
        ("x[0] - x[1]", np.uint64([3, 5]), np.int64(-2)),
        ("x + int64(-1)", np.uint64([2**63]), np.int64([2**63 - 1])),
        ("where(x > 1, x, -1)", np.uint8([1, 255]), np.int16([-1, 255])),
        ("x + 300", np.uint8([255]), np.uint16([555])),
        ("x * x", np.float16([300]), np.float32([90000])),
        ("x + 1", np.array([256], ml_dtypes.bfloat16), np.float32([257])),
        ("x * 2", np.array([448], ml_dtypes.float8_e4m3fn), np.float32([896])),
        ("sqrt(x)", np.uint8([2]), np.sqrt(np.float32([2]))),
        ("sum(x)", np.float32([2**24, 1, 1, -(2**24)]), np.float32(2)),
        ("sum(x)", np.float16([60000, 60000]), np.float32(120000)),
        ("mean(x)", np.float32([3e38, 3e38]), np.float32(3e38)),
        ("std(x)", np.float32([2**100, -(2**100)]), np.float32(2**100)),
        ("(x * x * x) * float32(2)", np.int16([3]), np.float32([54])),  # widening does not change a float's type
        # Where NumPy leaves a choice, or has no such function
        ("where(x > 0, x, x)", np.float16([1]), np.float32([1])),
        ("max(sort(x)[::-1])", np.float16([1, 2]), np.float16(2)),
        ("reciprocal(x)", np.int64([2]), np.float64([0.5])),
        ("nanargmax(x, axis=1)", np.array([[np.nan, np.nan], [np.nan, 0]]), np.int64([-1, 1])),
        ("softmax(x)", np.zeros((3, 2)), special.softmax(np.zeros((3, 2)), -1)),
        ("x * sqrt(4)", np.float32([1]), np.float64([2])),
        ("x * 4 ** 0.5", np.float32([1]), np.float32([2])),
    ],
)
def test_departures_from_numpy(cli, rng, program, x, expected):
    assert_same(cli.result("eval", program, store(rng, x)), expected)


@pytest.mark.parametrize(
    ("program", "x", "message"),
    [
        ("x + 1", [[0, 0], [0, 2**63 - 1]], "int64 overflow at [1, 1]"),
        ("x * x", np.uint64([1, 2**32]), "uint64 overflow at [1]"),
        ("abs(x)", [0, -(2**63)], "int64 overflow at [1]"),
        ("x ** 40", np.int8([2, 3]), "int64 overflow at [1]"),
        ("1 << x", [62, 63], "int64 overflow at [1]"),
        ("sum(x)", [2**62, 2**62], "int64 overflow"),
        ("7 // x", [1, 0], "division by zero at [1]"),
        ("7 % x", np.uint8([1, 1, 0]), "division by zero at [2]"),
        ("float32(x)", [1, 2**24 + 1], "float32 cannot hold 16777217 at [1]"),
        ("x > 0 & x < 1", [1], "(a > 0) & (b < 1), or a > 0 and b < 1"),
        ("x > 0 | x", [1.0], "bind tighter"),
        ("x[:, 0] - x", [[1], [2]], "[:, 0], or ask for all pairs with [None, :]"),
    ],
)
def test_what_numpy_gets_silently_wrong_is_an_error(cli, saved, program, x, message):
    assert message in cli.fails("eval", program, *saved(x=x), "-o", "out.npy")


@pytest.mark.parametrize(
    "program",
    [
        "(x > 0) & (x < 5)",
        "x & 4 == 4",
        "c[:, 0] - c[:, 0][:, None]",
        "c[:, 0][None, :] - c",
        "x - x.sum(axis=1, keepdims=True)",
        "np.linalg.norm(x.astype(np.float64), axis=0) * np.pi",
        "x[..., np.newaxis, ::-2].T.reshape(-1, 2) + x.shape[0] * x.size",
        "x[x > 2]",
        "x[c[:, 0] > 1, 1:]",
        "x[:, x.sum(0) > 4].mean()",
        "-x ** 2 % 5 << 1 ^ ~x",
    ],
)
def test_pasted_numpy_means_the_same(cli, saved, program):
    x, c = np.arange(6).reshape(2, 3), np.array([[1], [2]])
    assert_same(cli.result("eval", program, *saved(x=x, c=c)), eval(program))


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("a // b if b else -1", [3, -1, -3]),
        ("-1 if b == 0 else a // b", [3, -1, -3]),
        ("where(b != 0, a // b, 0)", [3, 0, -3]),
        ("q = a // b; where(b != 0, q, 0)", [3, 0, -3]),
        ("b != 0 and a // b > 1", [True, False, False]),
        ("b == 0 or a % b == 1", [True, True, False]),
        ("b > 0 < a // b", [True, False, False]),
        ("not 5 < a <= 8", [False, False, True]),
        ("uint8(b) if b >= 0 else 9", [2, 0, 9]),
        ("a * 2**60 if a < 8 else 0", [7 * 2**60, 0, 0]),
        ("(a // b if b else 0) if a > 7 else 1", [1, 0, -3]),
        ("sum(a // b) if all(b) else -1", -1),
        ("(a // b)[b != 0]", [3, -3]),
    ],
)
def test_only_the_chosen_branch_can_fail(cli, saved, program, expected):
    assert cli.result("eval", program, *saved(a=[7, 8, 9], b=[2, 0, -3])).tolist() == expected


@pytest.mark.parametrize("program", ["a // b if a > 7 else 0", "a > 7 and a // b", "a < 8 or a // b", "7 < a < a // b"])
def test_the_chosen_branch_does_fail(cli, saved, program):
    assert "division by zero at [1]" in cli.fails("eval", program, *saved(a=[7, 8], b=[0, 0]), "-o", "out.npy")


def test_several_outputs_replace_their_inputs_in_one_pass(cli, rng, saved, elements_read):
    v, w, g = rng.standard_normal((3, 40, 5))
    inputs = saved(v=v.astype("float16"), w=w, g=g)
    outputs = ["-o", "v=v.npy", "-o", "w=w.npy", "-o", "last.npy"]
    cli("eval", "v = 0.9*v - 0.01*g\nw += v; w > 0", *inputs, *outputs, "-f", "--memory", "16K")
    v = 0.9 * v.astype("float16").astype("float32") - 0.01 * g
    assert_same(load("v.npy"), v.astype("float16"))
    assert_same(load("w.npy"), w + v)
    assert_same(load("last.npy"), w + v > 0)
    assert elements_read == dict.fromkeys(inputs, 200)


def test_a_mask_takes_a_pass_of_its_own(cli, saved, elements_read):
    assert cli.result("eval", "sum(x[x > 1]) + sum(x)", *saved(x=[1, 2, 3])) == 11
    assert elements_read == {"x.npy": 6}


def test_a_program_from_a_file(cli, saved):
    Path("swap.txt").write_bytes(b"\xef\xbb\xbf  # a comment\r\n  a, b = b, a\r\n\r\n  c = d = (a -\r\n  b)\r\n")
    assert cli.result("eval", "@swap.txt", *saved(a=[1], b=[5])).tolist() == [4]
    assert "gone.txt" in cli.fails("eval", "@gone.txt")


@pytest.mark.parametrize(
    ("program", "expected"),
    [("-x", -3), ("-x*2", -6), ("- x", -3), ("-1", -1), ("--x", 3), ("-e", -np.e), ("-f*2", -6)],
)
def test_a_program_may_start_with_a_dash(cli, program, expected):
    assert cli.result("eval", program, "f=-", stdin=npy_bytes(3)) == expected


@pytest.mark.parametrize(
    ("program", "inputs", "expected"),
    [
        ("e + x", ["e.npy"], [2, 6]),
        ("np.e + 0 * e", ["e.npy"], [np.e, np.e]),
        ("mean(e) - mean", ["e.npy", "mean=e.npy"], [1, -1]),
        ("np.sum()", ["np=e.npy"], 4),
        ("pi = 3; sum = pi * e; sum(sum)", ["e.npy"], 12),
        ("x", ["e.npy", "x=e.npy[0]"], 1),
        ("θ * 温度", ["θ=e.npy", "温度=e.npy"], [1, 9]),
        ("y", ["e.npy", "e.npy", "y=e.npy"], [1, 3]),
    ],
)
def test_an_input_shadows_a_constant_but_not_a_call(cli, saved, program, inputs, expected):
    saved(e=[1, 3])
    assert cli.result("eval", program, *inputs).tolist() == expected


def test_names_that_are_shared_or_absent(cli, saved):
    assert "both called e" in cli.fails("eval", "e", *saved(e=[1]), "e.npy[0]")
    assert "did you mean total?" in cli.fails("eval", "total = e", "e.npy", "-o", "totl=out.npy")


@pytest.mark.parametrize(
    ("program", "message", "marked"),
    [
        ("1 + sqr(frames)", "unknown function sqr; did you mean sqrt?", "sqr"),
        ("2 * frame", "unknown name frame; did you mean frames?", "frame"),
        ("frames + q", "name an input with q=FILE", "q"),
        ("x.shap", "did you mean shape?", "x.shap"),
        ("1 + x.sum", "call it, as sum()", "x.sum"),
        ("θ = 1\nθ + x.sum(axis=2)", "axis 2", "x.sum(axis=2)"),
        ("sum(x, ax=0)", "sum(a, axis=, dtype=, keepdims=, by=)", "sum(x, ax=0)"),
        ("max(x, x)", "use maximum", "max(x, x)"),
        ("1 + (x + x.T)", "do not broadcast", "x + x.T"),
        ("1 + 5 // x", "division by zero at [0, 0]", "5 // x"),
        ("x.T[0] = 1", "with one index", "x.T[0] = 1"),
        ("x + * 2", "invalid syntax", "*"),
        ("x > 0 ? x : 0", "`a if c else b`", "?"),
        ("x > 0 && x < 2", "write `and`", "&&"),
        ("x < 0 || x > 2", "write `or`", "||"),
        ("!x", "write `not`", "!"),
    ],
)
def test_an_error_points_at_its_cause(cli, saved, program, message, marked):
    error = cli.fails("eval", program, *saved(frames=np.zeros((2, 3), int)), "-o", "out.npy")
    *_, line, carets = error.splitlines()
    assert message in error and program.splitlines()[-1] in line
    assert line[carets.index("^") : len(carets)] == marked


def test_a_program_may_have_100000_characters(cli):
    assert cli.result("eval", "7".ljust(100_000)) == 7
    Path("long.txt").write_text("7".ljust(100_001))
    assert "over 100,000 characters" in cli.fails("eval", "@long.txt", "gone.npy")


@pytest.mark.parametrize("level", ["abs({})", "{}+x", "0 if x<0 else {}", "{}[...]", "sum(a={})"])
def test_a_program_may_be_100_levels_deep(cli, saved, level):
    def nested(levels):
        program = "x"
        for _ in range(levels - 1 - ("<" in level)):
            program = level.format(program)
        return program

    assert cli.result("eval", nested(100), *saved(x=1.0)) == (100 if "+" in level else 1)
    for levels in (101, 5000):
        assert "over 100 levels deep" in cli.fails("eval", nested(levels), "gone.npy")


def test_a_long_chain_of_assignments_is_not_too_deep(cli, saved):
    assert cli.result("eval", "x = x + 1;" * 3000, *saved(x=[0.0])).tolist() == [3000]


@pytest.mark.parametrize(
    "program",
    [
        *("__import__('os').mkdir('made')", "open('made', 'w')", "eval('1')", "exec('1')", "print(x)", "import os"),
        *("x.__class__", "x.node", "x.dtype.type", "x.tofile('made')", "np.save('made', x)", "np.load('x.npy')"),
        *("np.__dict__", "sum.__globals__", "().__class__", "__builtins__", "getattr(x, 'T')", "f = sum; f(x)"),
        *("(lambda: 1)()", "[i for i in x]", "f'{x}'", "{1: 2}", "(y := 1)", "sum(*x)", "sum(**x)", "del x"),
        *("x.T = 1", "def f(): 1", "while 1: 1", "'a' * 9", "9**9**9**9", "1 << 10**12", "x in x"),
        *("x.astype('O')", "sum(x, name='fmax')", "floor(x, name='exp')", "int8(x, dtype='float32')"),
    ],
)
def test_nothing_reaches_python(cli, saved, program):
    assert cli.fails("eval", program, *saved(x=[1]), "-o", "out.npy").endswith("^\n")
