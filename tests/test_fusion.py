"""A fused run gives the very bits, and the very errors, of the instructions that it stands for."""

import gc
import weakref

import numpy as np
import pytest
from support import REALS
from test_gpu import edges

import tensorcli
from tensorcli.core import dtypes

TYPES = [*REALS, "bfloat16"]
BINARY = [
    *(
        f"A {symbol} B"
        for symbol in ("+", "-", "*", "/", "//", "%", "<", "<=", "==", "!=", "&", "|", "^", ">>", "and", "or")
    ),
    *(f"{name}(A, B)" for name in ("minimum", "maximum", "fmin", "fmax")),
    *("A if A > B else B", "where(B, A, 7)", "A * 3 - B", "A + -B"),
]
UNARY = [
    *(
        f"{name}(A)"
        for name in ("abs", "sqrt", "floor", "ceil", "rint", "trunc", "square", "isnan", "isinf", "isfinite")
    ),
    *(f"{name}(A)" for name in (*TYPES, "relu", "sigmoid")),
    *("-A", "~A", "not A", "A // 7", "A % -3", "A * -1.0", "A > 0.5", "A ** 3"),
]
FORMS = BINARY + UNARY
FOLDS = ["sum", "nansum", "mean", "max", "min", "nanmax", "nanmin", "any", "all", "count_nonzero"]


def outcome(program, **arrays):
    try:
        result = np.asarray(tensorcli.evaluate(program, **arrays))
    except tensorcli.Error as error:
        return str(error)
    return result.dtype, result.shape, result.tobytes()


def awkward(name):
    """With NaNs that signal, and that carry bits."""
    dtype = dtypes.named(name)
    if dtypes.kind(dtype) != "f":
        return edges(name)
    bits = f"u{dtype.itemsize}"
    odd = np.array([np.inf, -np.inf, 0], dtype).view(bits) | np.array([1, 5, 1], bits)
    with np.errstate(all="ignore"):
        return np.concatenate([edges("float32" if name == "bfloat16" else name).astype(dtype), odd.view(dtype)])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.seeds(13)
def test_edge_values(compiling, request, rng, form):
    """With all its seeds, each form meets each dtype."""
    program = f"y = {form.replace('A', 'a').replace('B', 'b')}; y if k else y[:1, :1]"
    values = awkward(TYPES[(FORMS.index(form) + 5 * request.node.callspec.params["rng"]) % len(TYPES)])
    # One element that fails or is in doubt takes its whole block to NumPy, so a few are also tried by themselves.
    for a, b in [(values, values), *((rng.choice(values, 3), rng.choice(values, 1)) for _ in range(3))]:
        arrays = {"a": np.resize(a, (len(b), 67)), "b": b[:, None], "k": np.ones(67, bool)}
        expected = outcome(program, **arrays)
        with compiling():
            assert outcome(program, **arrays) == expected, (a, b)


def drawn(rng, shape, name, order):
    values = rng.standard_normal(shape) * 5
    if dtypes.kind(dtypes.named(name)) != "f":
        values = values > 0 if name == "bool" else abs(values) + 1 if name[0] == "u" else values
    elif rng.random() < 0.3:
        values[rng.random(shape) < 0.05] = rng.choice([np.nan, -np.nan, -0.0, np.inf])
    return np.ascontiguousarray(values.transpose(order)).astype(dtypes.named(name)).transpose(np.argsort(order))


def expression(rng, depth):
    if not depth:
        return rng.choice(["a", "a", "b", "c"])
    form = rng.choice([*BINARY[:4] * 5, *BINARY, *UNARY[:10], *UNARY[-8:], "tanh(A)", "float32(A)"])
    parts = {letter: f"({expression(rng, rng.integers(depth))})" for letter in "AB"}
    return "".join(parts.get(letter, letter) for letter in form)


@pytest.mark.seeds(300)
def test_random_programs(compiling, rng):
    shape = tuple(rng.permutation([rng.integers(32, 100), *rng.choice([1, 2, 5, 33], rng.integers(3))]).tolist())
    orders = [rng.permutation(len(shape))] * 4 + [range(len(shape))] * 3
    names, order = rng.choice([*TYPES, *["float32"] * 5], 2), orders[rng.integers(7)]
    shapes = {"a": shape, "b": shape, "c": tuple(length if rng.random() < 0.5 else 1 for length in shape)}
    arrays = {
        key: drawn(rng, own, rng.choice(names), order if rng.random() < 0.9 else orders[0])
        for key, own in shapes.items()
    }
    program = expression(rng, 4)
    if rng.random() < 0.6:
        axes = tuple(np.flatnonzero(rng.random(len(shape)) < 0.5).tolist())
        program = f"{rng.choice(FOLDS)}({program}, axis={axes}, keepdims=True){rng.choice(['', ' * a + 1'])}"
    expected = outcome(program, **arrays)
    with compiling():
        assert outcome(program, **arrays) == expected, program


@pytest.mark.parametrize(
    ("program", "dtype"),
    [
        ("x * x - x / 3", "float32"),
        ("where(x > 0, x * 2, tanh(x))", "float64"),
        ("x * x + 1 if x > 0 else -x", "int64"),
        ("float16(x * 2)", "float16"),
        ("uint8(x // 3 % 5)", "int32"),
        ("count_nonzero(isfinite(x) and x > 0)", "bfloat16"),
        ("sum(x * x, axis=0)", "float32"),
        ("max(x * 2 + 1, axis=1)", "uint16"),
    ],
)
def test_a_run_with_its_checks_and_its_reduction_is_one_loop(compiling, rng, program, dtype):
    x = drawn(rng, (50, 70), "uint8", (0, 1)).astype(dtypes.named(dtype))
    with compiling() as used:
        outcome(program, x=x)
    assert used == [("trace", 0)]


def test_missing_cells_are_part_of_the_loop(cli, compiling, rng):
    x = rng.integers(0, 9, (50, 70))
    with open("x.csv", "w") as file:
        file.writelines(",".join(str(cell or "") for cell in row) + "\n" for row in x)
    with compiling() as used:
        result = cli.result("eval", "sum(x * 2 + 1, axis=0)", "x.csv")
    assert ("trace", 0) in used
    np.testing.assert_array_equal(result, np.where(x, x * 2 + 1, 0).sum(0))


def test_a_sum_over_what_is_broadcast_keeps_its_order(compiling, rng):
    program, arrays = (
        "sum(a * 2 + broadcast_to(b, (40, 64)), axis=0)",
        {"a": rng.random((40, 64)), "b": rng.random(64, "f4")},
    )
    expected = outcome(program, **arrays)
    with compiling():
        assert outcome(program, **arrays) == expected


def test_a_fused_run_keeps_nothing_alive(compiling, request):
    request.addfinalizer(gc.enable)
    gc.disable()
    alive = weakref.ref(x := np.ones((50, 70)))
    with compiling() as used:
        outcome("x * x + 1", x=x)
    del x
    assert used and alive() is None
