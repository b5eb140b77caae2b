"""Random programs against NumPy, and against Python's integers."""

import operator
import warnings

import numpy as np
import pytest
from scipy import special
from support import FLOATS, INTEGERS, assert_same, load, pick, random_limits, random_shape, random_tensor, store

from tensorcli.ops.sort import one_lane

NAMESPACE = vars(np) | {
    "softmax": special.softmax,
    "logsumexp": special.logsumexp,
    "sigmoid": special.expit,
    "erf": special.erf,
    "norm": lambda x, axis, keepdims: np.sqrt(np.sum(x * x, axis, keepdims=keepdims)),
    "argsort": lambda x, axis: np.argsort(x, axis, kind="stable"),
    "coord": lambda x, axis: np.indices(x.shape)[axis],
}
# These give the same answer however the blocks are cut, as long as the values are small whole numbers.
EXACT_REDUCTIONS = [
    "sum",
    "min",
    "max",
    "nanmin",
    "nanmax",
    "nansum",
    "argmax",
    "argmin",
    "count_nonzero",
    "median",
    "any",
]
ROUNDED_REDUCTIONS = ["mean", "var", "std", "nanmean", "nanstd", "norm", "logsumexp", "nanmedian"]


def oracle(text, variables):
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(eval(text, NAMESPACE, variables))


def random_term(rng, variables, depth, rounded=False):
    """Text that NumPy can evaluate. Only the outermost step may round, so that ties stay ties."""
    if not depth:
        return pick(rng, list(variables))
    a = random_term(rng, variables, depth - 1)
    while True:
        b, c = (random_term(rng, variables, int(rng.integers(depth))) for _ in range(2))
        shape = oracle(a, variables).shape
        axis = int(rng.integers(-len(shape), len(shape))) if shape else 1
        axes = pick(rng, [axis, axis, axis, None, tuple(map(int, np.flatnonzero(rng.random(len(shape)) < 0.6)))])
        reduction = pick(rng, EXACT_REDUCTIONS + ROUNDED_REDUCTIONS * rounded * 2)
        index = ", ".join(pick(rng, [":", "1:", "::-1", "::2", "-1", "None", ":2", "5:0:-2"]) for _ in shape) or "None"
        choices = [
            f"({a} {pick(rng, '+-*')} {pick(rng, [b, b, '2'])})",
            f"({a} - {pick(rng, ['max', 'sum', 'min'])}({a}, axis={axes}, keepdims=True))",
            f"where({b} > 0, {a}, {c})",
            f"{pick(rng, ['maximum', 'fmin'])}({a}, {b})",
            f"{pick(rng, ['abs', 'negative', 'sign'])}({a})",
            f"({reduction}({a}, axis={axes}, keepdims={rng.random() < 0.5}) * 1.0)",
            f"({reduction}({a}, axis={axes}, keepdims={rng.random() < 0.5}) * 1.0)",
            f"({pick(rng, ['sort', 'argsort', 'cumsum', 'coord'])}({a}, axis={axis}) * 1.0)",
            f"{a}[{index}]",
            f"{a}.T",
            f"transpose({a}, {tuple(rng.permutation(len(shape)).tolist())})",
            f"{a}.reshape({pick(rng, ['-1', '(2, -1)', '-1, 3', str(shape[::-1])])})",
            f"{a}[{a} > 0]",
        ]
        if oracle(b, variables).size:  # NumPy lets an empty mask have any shape
            choices += [f"{a}[{b} > 0]", f"{a}[..., {b} > 0]"]
        if rounded:
            choices += [
                f"softmax({a}, axis={axis})",
                f"quantile({a}, 0.3, axis={axes})",
                f"sigmoid({a}) / (erf({b}) + 2)",
            ]
        try:
            oracle(text := pick(rng, choices), variables)
        except ValueError, IndexError, TypeError:
            continue
        return text


@pytest.mark.seeds(400)
def test_random_programs_agree_with_numpy(cli, rng):
    shape, pipe, variables, addresses = random_shape(rng, least_rank=1, empty=rng.random() < 0.2), [], {}, []
    for name in "abc":
        own = [1 if name != "a" and rng.random() < 0.3 else length for length in shape][
            rng.integers(2) * (name == "c") :
        ]
        values = np.asarray(rng.integers(-3, 4, own), "float64")
        values[rng.random(own) < pick(rng, [0, 0, 0, 0.1])] = np.nan
        variables[name] = values
        addresses.append(f"{name}={store(rng, values, name, pipe)}")
    variables["t"] = oracle(first := random_term(rng, variables, int(rng.integers(3))), variables)
    last = random_term(rng, variables, int(rng.integers(1, 4)), rounded=True)
    outputs = "-o", "t=t.npy", "-o", pick(rng, ["u.npy", "u.npz"])
    program = f"t = {first}; {last}"
    outcome = cli.run("eval", program, *addresses, *outputs, *random_limits(rng), stdin=b"".join(pipe))
    if "would pair every element" in outcome.err:
        return
    assert outcome.status == 0, (program, outcome.err)
    assert_same(load("t.npy"), variables["t"], bits=False)
    np.testing.assert_allclose(
        load(outputs[-1]), oracle(last, variables), rtol=1e-11, atol=1e-12, strict=True, err_msg=program
    )


INTEGER_OPERATORS = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor, "<": operator.lt, "==": operator.eq},
    **{"**": lambda a, b: a**b if b >= 0 else 1 // 0, "<<": operator.lshift, ">>": operator.rshift},
}


def random_integer_term(rng, depth, columns):
    """Text, its exact values as Python's integers, and every value on the way. Failures are None."""
    if not depth:
        name = pick(rng, [*columns, *columns, str(pick(rng, [0, 1, 2, 7, 300, -1, -129, 70000, 2**40]))])
        values = columns.get(name) or [int(name)] * len(columns["a"])
        return f"({name})", values, values
    a, left, seen = random_integer_term(rng, depth - 1, columns)
    symbol = pick(rng, [*INTEGER_OPERATORS, "abs", "negative", "square", "maximum", "minimum", "+", "-", "*"])
    b, right, more = random_integer_term(rng, int(rng.integers(depth)), columns)
    if symbol in ("**", "<<", ">>"):
        b, right, more = "(s)", columns["s"], []
    functions = {"abs": lambda x, _: abs(x), "negative": lambda x, _: -x, "square": lambda x, _: x * x}
    if symbol in functions:
        text, right, more = f"{symbol}({a})", left, []
    else:
        text = f"({a} {symbol} {b})" if symbol in INTEGER_OPERATORS else f"{symbol}({a}, {b})"
    function = (functions | INTEGER_OPERATORS | {"maximum": max, "minimum": min})[symbol]

    def exact(x, y):
        try:
            return int(function(x, y))
        except TypeError, ZeroDivisionError:
            return None

    values = [None if None in pair else exact(*pair) for pair in zip(left, right, strict=True)]
    return text, values, seen + more + values


@pytest.mark.seeds(400)
def test_integer_programs_are_exact_or_fail(cli, rng):
    arrays = {name: random_tensor(rng, (6,), pick(rng, ["bool", *INTEGERS])) for name in "ab"}
    arrays["s"] = rng.integers(0, pick(rng, [3, 9, 70]), 6, pick(rng, ["uint8", "int64"]))
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    columns = {name: [int(value) for value in array] for name, array in arrays.items()}
    text, values, seen = random_integer_term(rng, int(rng.integers(1, 4)), columns)
    finish = pick(rng, ["", "", "", "sum", "prod", "cumsum"])
    if finish and None not in values:
        totals = (np.multiply if finish == "prod" else np.add).accumulate(np.array(values, object)).tolist()
        values = totals if finish == "cumsum" else totals[-1]
        seen = seen + np.ravel(np.array(values, object)).tolist()
    program = f"{finish}(broadcast_to({text}, 6))"
    outcome = cli.run("eval", program, "a.npy", "b.npy", "s.npy", "-o", "out.npy", *random_limits(rng))
    if outcome.status == 0:
        assert load("out.npy").tolist() == values, program
    else:
        assert any(value is None or not -(2**63) <= value < 2**63 for value in seen), (program, outcome.err)
        assert any(cause in outcome.err for cause in ("overflow", "by zero", "cannot hold", "64 bits")), outcome.err


@pytest.mark.seeds(150)
def test_float_results_have_numpys_type_and_at_least_float32(cli, rng):
    a, b = (rng.integers(1, 9, (3, 4)).astype(pick(rng, ["bool", *INTEGERS, *FLOATS])) for _ in range(2))
    program = pick(
        rng,
        ["a / b", "sqrt(a)", "a * 0.5", "hypot(a, b)", "exp(a * b)", "a * b * float32(2)", "mean(a, axis=0)", "std(a)"],
    )
    if program == "exp(a * b)" and {a.dtype.name, b.dtype.name} & {"float16", "uint64"}:
        program = "log(a) + b"
    actual = cli.result("eval", program, f"a={store(rng, a, 'a')}", f"b={store(rng, b, 'b')}")
    assert actual.dtype == np.result_type(oracle(program, {"a": a, "b": b}), "float32"), (program, a.dtype, b.dtype)
    np.testing.assert_allclose(actual, oracle(program, {"a": a.astype(float), "b": b.astype(float)}), rtol=1e-5)


@pytest.mark.parametrize("program", ["sum(x)", "std(x, axis=0)", "cumsum(x, axis=0)", "softmax(x, axis=0)"])
def test_threads_do_not_change_a_rounded_result(cli, rng, program):
    np.save("x.npy", rng.standard_normal((3000, 40)) * 10.0 ** rng.integers(-8, 8, (3000, 40)))
    one, *others = (cli.result("eval", program, "x.npy", "--memory", "1M", "--threads", n) for n in (1, 2, 7))
    for other in others:
        assert_same(other, one)


@pytest.mark.parametrize(
    ("program", "outputs", "passes"),
    [
        ("softmax(x, axis=1)", [], 1),
        ("x - mean(x)", [], 2),
        ("(x - mean(x, axis=0)) / std(x, axis=0)", [], 2),
        ("x / norm(x, axis=1, keepdims=True)", [], 1),
        ("(x - min(x)) / (max(x) - min(x))", [], 2),
        ("sum(softmax(x) * x) + mean(argmax(x, axis=1) == 3)", [], 2),
        ("sum(softmax(x) * log_softmax(x))", [], 1),
        ("exp(x) + exp(x) * sin(exp(x))", [], 1),
        ("median(x, axis=1) + quantile(x, 0.1, axis=1)", [], 1),
        ("median(x)", [], 1),
        ("mean(x[x > 0.5])", [], 1),
        ("x.reshape(-1, 8).max(axis=1)", [], 1),
        ("r = sum(x, axis=1); c = sum(x, axis=0); t = max(x); x * 2", ["r", "c", "t"], 1),
        ("m = mean(x, axis=1); x - m[:, None]", ["m"], 1),
    ],
)
def test_passes_over_the_input(cli, rng, elements_read, program, outputs, passes):
    np.save("x.npy", array := rng.random((4000, 64), "float32"))
    named = [argument for name in outputs for argument in ("-o", f"{name}={name}.npy")]
    cli("eval", program, "x.npy", *named, "-o", "last.npy", "--memory", "4M")
    assert elements_read["x.npy"] == passes * array.size + one_lane.SAMPLE * (program == "median(x)")


def test_a_common_subexpression_is_computed_once(cli, monkeypatch):
    np.save("x.npy", np.ones(100))
    calls, tanh = [], np.tanh
    monkeypatch.setattr(np, "tanh", Spy(tanh, calls))
    cli("eval", "a = tanh(x + 1) * 2; b = tanh(x + 1) - tanh(x + 1)", "x.npy", "-o", "a=a.npy", "-o", "b=b.npy")
    assert len(calls) == 1


class Spy:
    def __init__(self, ufunc, calls):
        self.resolve_dtypes, self._ufunc, self._calls, self.nin = ufunc.resolve_dtypes, ufunc, calls, ufunc.nin

    def __call__(self, *args, **keywords):
        self._calls.append(args)
        return self._ufunc(*args, **keywords)


@pytest.mark.seeds(40)
def test_random_text_gives_a_result_or_a_clean_error(cli, rng):
    from tensorcli.expr.functions import FUNCTIONS

    np.save("x.npy", np.arange(6, dtype=pick(rng, ["int8", "float16", "complex64", "uint64"])).reshape(2, 3))
    np.save("z.npy", np.zeros((0, 3), bool))
    atoms = [
        "x",
        "x",
        "x",
        "z",
        "x[0]",
        "(x > 1)",
        "0",
        "1",
        "-1",
        "2",
        "0.5",
        "2j",
        "10**30",
        "None",
        "...",
        "True",
        "nan",
    ]
    atoms += [
        "'a'",
        "float32",
        "int8",
        "()",
        "(0, 1)",
        "[1.5, x]",
        "[[1], [2, 3]]",
        "x.shape",
        "axis=0",
        "axis=9",
        "keepdims=x",
    ]
    marks = [
        *"()[]+-*/%&|^~<>=,;:.@!?\n\\#'é\t{}",
        "**",
        "//",
        "<<",
        " if ",
        " else ",
        " and ",
        " not ",
        "lambda",
        "np.",
    ]
    for _ in range(60):
        call = f"{pick(rng, list(FUNCTIONS))}({', '.join(pick(rng, atoms) for _ in range(rng.integers(1, 4)))})"
        soup = "".join(pick(rng, pick(rng, [atoms, marks, [call]])) for _ in range(rng.integers(1, 6)))
        program = pick(rng, [call, call, soup, f"x[{pick(rng, atoms)}, {pick(rng, atoms)}]"])
        outcome = cli.run("eval", program, "x.npy", "z.npy", "-o", "out.npy", "-fq")
        assert outcome.status in (0, 2)
        assert "a fault in tensorcli" not in outcome.err, (program, outcome.err)
