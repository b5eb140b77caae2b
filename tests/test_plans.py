"""Plans are data: what they say, that making one reads nothing, and that what they project holds."""

import os
import subprocess
import sys
from math import prod

import h5py
import numpy as np
import pytest
from scipy import sparse
from support import COMMAND, assert_same, npy_bytes, pick
from test_memory import PROBE

import tensorcli as tc
from tensorcli.cli.main import COMMANDS

HUGE = (1 << 18, 1 << 18)  # 256 GiB of float32


def hollow(path, shape, dtype="f4", fortran=False):
    """A .npy file that takes no room on the disk."""
    with open(path, "wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": fortran, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + prod(shape) * np.dtype(dtype).itemsize)
    return path


def outline(plan):
    """What each pass reads, without the temporaries."""
    return [
        sorted(it["address"] for it in step["reads"] if "temporary" not in it["address"]) for step in plan["passes"]
    ]


@pytest.mark.parametrize(
    ("program", "reads"),
    [
        ("x * 2 + y", [["x.npy", "y.npy"]]),
        ("x - mean(x)", [["x.npy"], ["x.npy"]]),
        ("(x - mean(x)) / std(x)", [["x.npy"], ["x.npy"]]),
        ("softmax(x)", [["x.npy"]]),
        ("sort(x)", [["x.npy"]]),
        ("x.T", [["x.npy"]]),
        ("sum(x * y) + max(x)", [["x.npy", "y.npy"]]),
        ("cumsum(x, axis=0)", [["x.npy"], []]),
        ("x[:3, :3] + 1", [["x.npy"]]),
    ],
)
def test_the_passes_of_a_program(cli, elements_read, program, reads):
    inputs = hollow("x.npy", HUGE), hollow("y.npy", HUGE)
    plan = cli.json("eval", program, *inputs, "-o", "new/out.npy", "--memory", "2G", "--explain")
    assert (outline(plan), plan["depends_on"], plan["passes"][-1]["writes"][-1]) == (reads, [], "new/out.npy")
    assert (elements_read, sorted(os.listdir())) == ({}, ["x.npy", "y.npy"])
    assert all(step["memory"] <= 2**31 and step["reason"] for step in plan["passes"])


def test_a_pass_gives_its_blocks_tasks_and_scratch(cli):
    plan = cli.json("sort", hollow("x.npy", HUGE), "--flat", "-o", "y.npy", "--memory", "1G", "--explain")
    runs = next(step for step in plan["passes"] if "sort runs" in step["reason"])
    assert runs["reads"] == [{"address": "x.npy", "bytes": 256 << 30}]
    assert runs["scratch"] == runs["block"][0] * runs["tasks"] * 4 == 256 << 30


def test_the_text_has_every_pass(cli):
    lines = cli("eval", "x - mean(x)", hollow("x.npy", HUGE), "-o", "y.npy", "--explain").out.decode().splitlines()
    assert [line.split()[0] for line in lines] == [*["pass", "reads", "writes", "tasks", "needs"] * 2, "2"]
    assert lines[1] == "  reads   x.npy (256.0 GiB)"


@pytest.mark.parametrize("job", ["eval mean(x[x>0]) x.npy", "where x.npy", "csr-pack x.npy", "info --stats x.npy"])
def test_a_plan_stops_where_values_decide(cli, job):
    hollow("x.npy", HUGE)
    plan = cli.json(*job.split(), "--explain")
    assert outline(plan)[0] == ["x.npy"] and plan["depends_on"]
    assert b"the rest depends on the values" in cli(*job.split(), "--explain").out


JOBS = {
    "sort": "x.npy --axis 0 -o o.npy --indices o.h5",
    "unsort": "x.npy --indices i.npy -o o.npy",
    "argmax": "x.npy",
    "argmin": "x.npy --axis 0 -o o.npy",
    "where": "x.npy -o o.npy",
    "csr-pack": "x.npy -o o.npz",
    "csr-resize": "s.npz --shape 2,2 -o o.npz",
    "csr-unpack": "s.npz -o o.npy",
    "eval": "x+1 --each [ix].npy -o o/{name}",
    "info": "x.npy --stats",
    "show": "x.npy",
    "plot": "x.npy -o o.png",
    "diff": "x.npy i.npy",
    "check": "x.npy",
    "convert": "--all x.npy -o o.h5",
    "concat": "x.npy x.npy -o o.csv",
}


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"completion"}))
def test_every_command_explains_itself_and_touches_nothing(cli, elements_read, command):
    hollow("x.npy", HUGE), hollow("i.npy", HUGE, "i8"), sparse.save_npz("s.npz", sparse.eye_array(5).tocsr())
    passes = cli.json(command, *JOBS[command].split(), "--explain")["passes"]
    assert passes and all(label for step in passes for label in step["writes"])
    assert not {"x.npy", "i.npy"} & elements_read.keys()
    assert sorted(os.listdir()) == ["i.npy", "s.npz", "x.npy"]


@pytest.mark.parametrize(("program", "copies"), [("x * 2", 0), ("x - mean(x)", 1), ("x.T", 1), ("max(x) - min(x)", 0)])
def test_a_pipe_is_buffered_only_if_it_must_be(cli, program, copies):
    data = npy_bytes(np.ones((300, 300)))
    plan = cli.json("eval", program, "-", "--memory", "64K", "--explain", stdin=data)
    assert sum("a pipe" in step["reason"] for step in plan["passes"]) == copies


@pytest.mark.parametrize(("job", "copies"), [("eval x-mean(x) x.h5", 1), ("diff x.h5 x.h5[::-1]", 0), ("sort x.h5", 0)])
def test_a_compressed_input_is_held_only_if_much_of_it_is_read_again(cli, job, copies):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", (10**7,), "f4", compression="gzip")
    plan = cli.json(*job.split(), "--memory", "4G", "--explain")
    assert sum("decode it only once" in step["reason"] for step in plan["passes"]) == copies


def test_the_threads_do_not_shape_the_blocks(cli):
    args = "eval", "sum(x - mean(x, axis=0))", hollow("x.npy", HUGE), "--memory", "1G", "--explain", "--threads"
    one, many = ([step["block"] for step in cli.json(*args, threads)["passes"]] for threads in (1, 64))
    assert one == many


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("mean(x[x > 0.5]) + nosuch", "unknown name nosuch"),
        ("x[x > 0.5].summ()", "did you mean sum"),
        ("x[x > 0.5].shap", "did you mean shape"),
        ("sum(x[x > 0.5], axes=0)", "unexpected keyword"),
        ("sum(x[x > 0.5], axis=1)", r"axis 1 is out of range for shape (?,)"),
        ("y = median(x[x > 0.5]); y + x.astype('flaot32')", "did you mean float32"),
        ("len(x[x > 0.5]) + (x + x[:, :2])", "do not broadcast"),
    ],
)
def test_a_mistake_is_reported_before_any_value_is_read(cli, elements_read, program, cause):
    np.save("x.npy", np.ones((4, 4)))
    assert cause in cli.fails("eval", program, "x.npy")
    assert not elements_read


@pytest.mark.parametrize("more", [["x + nosuch"], ["y = x", "-o", "z=z.npy"]])
def test_a_typo_does_not_wait_for_a_table_to_be_parsed(cli, monkeypatch, more):
    np.savetxt("x.csv", np.ones((4, 4)))
    monkeypatch.setattr("tensorcli.formats.text.reader.TextReader.open", pytest.fail)
    assert "name" in (message := cli.fails("eval", *more, "x.csv")) or "no variable z" in message


def test_a_grouped_mean_and_many_percentiles_fit(cli, rng):
    x, c, q = rng.random((200, 300)), rng.integers(0, 12, 200), list(range(0, 101, 2))
    x[rng.random(x.shape) < 0.1] = np.nan
    np.save("x.npy", x), np.save("c.npy", c)
    grouped = "m = c[None, :] == arange(12)[:, None]; sum(m[:, :, None] * x[None], axis=1) / sum(m, axis=1)[:, None]"
    m = c == np.arange(12)[:, None]
    expected = (m[:, :, None] * x).sum(1) / m.sum(1)[:, None]
    np.testing.assert_allclose(cli.result("eval", grouped, "x.npy", "c.npy", "--memory", "1M"), expected)
    for axis in (None, 0, 1):
        actual = cli.result("eval", f"nanpercentile(x, {q}, {axis})", "x.npy", "--memory", "64K")
        np.testing.assert_allclose(actual, np.nanpercentile(x, q, axis))
    hollow("x.npy", (2000, 3000), "f8"), hollow("c.npy", (2000,), "i8")
    for program in (grouped, f"nanpercentile(x, {q}, 0)"):
        plan = cli.json("eval", program, "x.npy", "c.npy", "--memory", "100M", "--explain")
        assert max(step["memory"] for step in plan["passes"]) <= 100 << 20


@pytest.mark.seeds(10)
def test_taking_from_lanes_that_no_block_holds(cli, rng):
    x = rng.random((pick(rng, [1, 3]), 500))
    np.save("x.npy", x), np.save("i.npy", i := rng.integers(-500, 500, (len(x), pick(rng, [1, 7, 200]))))
    actual = cli.result("eval", "take_along_axis(x.T, i.T, 0)", "x.npy", "i.npy", "--memory", "8K")
    assert_same(actual, np.take_along_axis(x.T, i.T, 0))


def random_array(rng, arrays, depth):
    """Lazily, and so of any size."""
    if not depth:
        return pick(rng, arrays)
    while True:
        a, b = random_array(rng, arrays, depth - 1), random_array(rng, arrays, rng.integers(depth))
        axis = int(rng.integers(max(1, a.ndim)))
        reduce = getattr(tc, pick(rng, ["sum", "max", "argmax", "std", "median", "nanmedian", "logsumexp"]))
        along = getattr(tc, pick(rng, ["sort", "argsort", "cumsum", "softmax", "flip"]))
        try:
            match rng.integers(11):
                case 0 | 1:
                    return a * b
                case 2:
                    return a - reduce(b, axis=axis, keepdims=True)
                case 3:
                    return reduce(a, axis=pick(rng, [axis, axis, None]))
                case 4:
                    return along(a, axis=axis)
                case 5:
                    return a.T
                case 6:
                    return a.expand_dims(axis) * tc.arange(12).reshape(12, *[1] * (a.ndim - axis))
                case 7:
                    return tc.nanquantile(a, np.linspace(0, 1, pick(rng, [2, 51])).tolist(), axis=axis)
                case 8:
                    return tc.take_along_axis(a, tc.argmax(b, axis=axis, keepdims=True), axis)
                case 9:
                    return tc.concatenate([a, b], axis=axis)
                case 10:
                    return pick(rng, [a.ravel(), a[::2], a.reshape(a.shape[::-1])])
        except tc.Error:
            continue


@pytest.mark.seeds(150)
def test_no_program_is_refused_for_its_size(cli, rng):
    shape = pick(rng, [(2000, 3000), (3, 10**7), (10**7, 3), (10**5, 10**4), (300, 400, 500), (10**8,)])
    with h5py.File("c.h5", "w") as file:
        file.create_dataset("c", shape, "f4", chunks=tuple(min(length, 100) for length in shape), compression="gzip")
    paths = hollow("a.npy", shape, "f8"), hollow("b.npy", shape, "i2", True), hollow("v.npy", shape[-1:]), "c.h5"
    plan = tc.explain(random_array(rng, [*map(tc.open, paths)], rng.integers(1, 4)), memory="100M", threads=8)
    assert all(step["memory"] <= 140 << 20 for step in plan["passes"]), plan


@pytest.mark.xdist_group("memory")
@pytest.mark.skipif(sys.platform != "linux", reason="counts as Linux does")
@pytest.mark.parametrize("program", ["x*2+1", "x.T", "argsort(x)", "x-std(x,axis=0)", "sort(x,None)", "softmax(x,0)"])
def test_the_projected_memory_is_near_the_measured_peak(cli, rng, program):
    def peak(*args):
        return float(subprocess.check_output([sys.executable, "-c", PROBE, *COMMAND, *args])) * 1e6

    np.save("x.npy", rng.random((2000, 4000), "f4"))
    args = "eval", program, "x.npy", "-qo", "/dev/null", "--memory", "256M", "--threads", "2"
    projected = max(step["memory"] for step in cli.json(*args, "--explain")["passes"])
    # On a busy machine one thread may take every task of a run, which is not the worst case that a plan projects.
    measured = max(peak(*args) for _ in range(3)) - min(peak(*args, "--explain") for _ in range(2))
    heap = 2 * 16 << 20  # each thread may keep a sixteenth of the budget for its next block
    assert projected / 5 < measured < projected + heap


@pytest.mark.parametrize(
    ("program", "shape"),
    [
        ("x - max(x, axis=1, keepdims=True)", (52, 50_000, 31)),
        ("cumsum(x, axis=0)", (918, 1008, 106)),
        ("argsort(x, axis=0)", (3_908_234, 36)),
    ],
)
def test_short_rows_are_written_whole(cli, program, shape):
    plan = cli.json("eval", program, hollow("x.npy", shape), "-o", "y.npy", "--memory", "11G", "--explain")
    assert plan["passes"][-1]["block"][-1] == shape[-1]
