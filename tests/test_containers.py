"""`--all`, patterns as lists of tensors, `--print`, and reports of many tensors."""

import csv
import io
import json
import os
import resource
import subprocess
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import COMMAND, assert_same, load, pick, random_limits
from test_missing import save


def model(rng, path, layers=2, dtype="f4"):
    shapes = {"q.weight": (4, 6), "q.bias": (4,), "norm.weight": (6,)}
    tensors = {
        f"layers.{n}.{name}": rng.random(shape).astype(dtype) for n in range(layers) for name, shape in shapes.items()
    }
    save_file(tensors := tensors | {"steps": np.array(7)}, path, {"format": "pt"})
    return tensors


def assert_holds(path, expected):
    actual = load_file(path)
    assert actual.keys() == expected.keys()
    for name, array in actual.items():
        assert (array.dtype, array.tobytes()) == (expected[name].dtype, expected[name].tobytes()), name


@pytest.mark.seeds(10)
def test_the_average_of_two_models(cli, rng):
    a, b = (model(rng, f"{name}.safetensors", dtype=ml_dtypes.bfloat16) for name in "ab")
    with h5py.File("b.h5", "w") as file:
        for name, array in b.items():
            file[f"run/{name}"] = array.astype("f4")
    report = cli.json(
        "eval", "--all", "(a + b) / 2", "a.safetensors", "b=b.h5:/run", "-o", "c.safetensors", *random_limits(rng)
    )
    means = {name: ((it.astype("f4") + b[name].astype("f4")) / 2).astype(it.dtype) for name, it in a.items()}
    assert_holds("c.safetensors", means | {"steps": a["steps"]})
    assert report["copied_unchanged"] == 1
    assert cli.json("info", "c.safetensors", "--attrs")["files"][0]["attributes"] == {"": {"format": "pt"}}


def test_merging_an_adapter(cli, rng):
    base = model(rng, "base.safetensors", dtype="f8")
    lora = {
        f"{n}.{name}": rng.integers(0, 9, shape) / 8 for n in range(2) for name, shape in (("A", (2, 6)), ("B", (4, 2)))
    }
    np.savez("lora.npz", **lora)
    inputs = "base.safetensors", "A=lora.npz:{1}.A", "B=lora.npz:{1}.B", "s=base.safetensors:steps"
    cli("eval", "--all", "x + s * B @ A", *inputs, "--apply", "layers.*.q.weight", "-o", "out.safetensors")
    merged = {
        f"layers.{n}.q.weight": base[f"layers.{n}.q.weight"] + 7 * lora[f"{n}.B"] @ lora[f"{n}.A"] for n in range(2)
    }
    assert_holds("out.safetensors", base | merged)


def test_choosing_and_renaming(cli, rng):
    tensors = model(rng, "a.safetensors")
    options = (
        "--only",
        "layers.*",
        "--skip",
        "*.bias",
        "--skip",
        "*norm*",
        "--rename",
        r"layers\.(\d)",
        r"h\1",
        "--rename",
        "q",
        "-k",
    )
    cli(
        "eval",
        "--all",
        *options,
        "-x + y",
        "a.safetensors",
        "y=a.safetensors:{tensor}[0]",
        "-o",
        "b.safetensors",
        "--dtype",
        "float16",
    )
    weights = [tensors[f"layers.{n}.q.weight"] for n in range(2)]
    assert_holds("b.safetensors", {f"h{n}.-k.weight": (it[0] - it).astype("f2") for n, it in enumerate(weights)})
    assert len(cli.json("info", "a.safetensors", "--only", "*.bias")["files"][0]["tensors"]) == 2
    cli("check", "a.safetensors", "-e", "x < 1", "--skip", "steps")


def test_sorting_and_packing_each_tensor(cli, rng):
    tensors = model(rng, "a.safetensors")
    cli("sort", "--all", "a.safetensors", "--axis", 1, "-o", "b.safetensors", "--indices", "i.safetensors")
    matrices = {name: it for name, it in tensors.items() if it.ndim == 2}
    assert_holds("b.safetensors", tensors | {name: np.sort(it) for name, it in matrices.items()})
    assert_holds("i.safetensors", {name: np.argsort(it) for name, it in matrices.items()})
    cli("csr-pack", "--all", "-e", "x * (x > 0.5)", "a.safetensors", "-o", "c.h5")
    with h5py.File("c.h5") as file:
        assert {name for name in file if isinstance(file[name], h5py.Group)} == matrices.keys()
    for name, array in tensors.items():
        assert_same(load(f"c.h5:{name}"), array * (array > 0.5) if name in matrices else array)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval --all a+b a.safetensors b.safetensors", "b.safetensors: lacks layers.1."),
        ("eval --all x a.safetensors --apply nothing", "--apply nothing matches no tensor"),
        ("convert --all a.safetensors --only nothing", "--only nothing matches no tensor"),
        ("convert --all a.safetensors --rename [01] n", "would both be called layers.n."),
        ("convert --all a.safetensors --rename ( n", "--rename ( n: missing )"),
        ("convert a.safetensors:steps --skip x", "--skip needs --all"),
        ("eval --all x+y a.safetensors y=b.safetensors:{1}", "{1} stands for what a * of --apply matched"),
        ("eval --all x@x a.safetensors", "a.safetensors:layers.0.q.weight: shapes (4, 6) and (4, 6)"),
        ("convert --all a.safetensors --shard-size 1G", "--shard-size is for an output such as"),
        ("sort *.safetensors", "add --each"),
    ],
)
def test_mistakes(cli, rng, line, message):
    model(rng, "a.safetensors"), model(rng, "b.safetensors", layers=1)
    assert message in cli.fails(*line.split(), "-o", "out.safetensors")


@pytest.mark.parametrize("count", [3, 70])
@pytest.mark.parametrize("suffix", ["npy", "npz", "h5", "csv"])
def test_a_pattern_is_a_list_in_natural_order(cli, rng, count, suffix):
    frames = np.ma.masked_array(
        rng.integers(0, 9, (count, 2, 3)).astype("f8"), suffix == "h5" and rng.random((count, 2, 3)) < 0.2
    )
    writers = {"npy": np.save, "npz": np.savez_compressed, "csv": lambda path, it: np.savetxt(path, it, delimiter=",")}
    for number, frame in enumerate(frames):
        save(frame, f"f{number}") if suffix == "h5" else writers[suffix](f"f{number}.{suffix}", frame.data)
    Path("list").write_text("".join(f"f{number}.{suffix}\n" for number in reversed(range(count))))
    assert_same(cli.result("concat", f"f*.{suffix}", "--stack", *random_limits(rng)), frames.filled(np.nan), bits=False)
    actual = cli.result("eval", "s = concatenate(y, 1); s.sum(0) - s.max()", "y=@list[::-1]", *random_limits(rng))
    joined = np.ma.concatenate(frames[::-1], 1)
    assert_same(actual, (joined.sum(0) - joined.max()).filled(np.nan), bits=False)


def test_more_files_than_may_be_open(cli):
    for number in range(400):
        np.save(f"f{number}.npy", np.full(3, number))
    subprocess.run(
        [*COMMAND, "eval", "stack(x)", "f*.npy", "-o", "out.npy", "-q"],
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert_same(np.load("out.npy"), np.arange(400).repeat(3).reshape(400, 3))
    assert "is the output and also matches *.npy" in cli.fails("concat", "*.npy", "-o", "out.npy", "-f")


def test_printing_numbers_and_vectors(cli):
    x = save(np.ma.masked_array([[1, 2], [3, 4], [2**40, 6]], [[0, 0], [1, 1], [0, 0]]))
    program = "lo = min(x); half = mean(x[0]); s = sum(x, 1); v = x[:, 0] > 1"
    assert cli("eval", program, x, "--print", "lo, half").out == b"lo,half\n1,1.5\n"
    assert (
        cli("eval", program, x, "--print", "s,lo", "--to", "tsv", "-o", "v.npy").out
        == b"s\tlo\n3\t1\n\t1\n1099511627782\t1\n"
    )
    assert np.load("v.npy").tolist() == [False, False, True]
    rows = json.loads(cli("eval", program, x, "--print", "s,v", "--to", "json").out)
    assert rows == [{"s": 3, "v": False}, {"s": None, "v": None}, {"s": 2**40 + 6, "v": True}]
    assert "x has (3, 2)" in cli.fails("eval", program, x, "--print", "x")
    assert "has no variable hi" in cli.fails("eval", program, x, "--print", "hi")


def test_names_in_a_table_stay_text(cli):
    names = ["=1+1", 'a,b"c', "-2", "@x\x1b[2J", "plain"]
    np.savez("m.npz", **{name: np.array([-number]) for number, name in enumerate(names)})
    rows = [*csv.reader(io.StringIO(cli("eval", "--all", "n = x.sum()", "m.npz", "--print", "n").out.decode()))]
    assert rows == [
        ["tensor", "n"],
        ["'=1+1", "0"],
        [names[1], "-1"],
        ["'-2", "-2"],
        ["'@x\x1b[2J", "-3"],
        ["plain", "-4"],
    ]


def test_a_row_for_each_file_or_tensor(cli, rng):
    for number in (10, 2):
        tensors = model(rng, f"m{number}.safetensors", layers=0)
    assert (
        cli("eval", "n = x + 1", "--each", "m*.safetensors", "--print", "n").out
        == b"file,n\nm2.safetensors,8\nm10.safetensors,8\n"
    )
    tensors = model(rng, "m.safetensors")
    rows = json.loads(cli("eval", "--all", "n = x.size", "m.safetensors", "--print", "n", "--to", "json").out)
    assert {row["tensor"]: row["n"] for row in rows} == {name: it.size for name, it in tensors.items()}


def test_reports_of_many_tensors_are_short(cli, rng, monkeypatch):
    a, _ = model(rng, "a.safetensors", 300), model(rng, "b.safetensors", 300, "f2")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("FORCE_COLOR", "1")
    info = cli("info", "a.safetensors").out.decode()
    assert "layers.{0..299}." in info
    assert "10,200 float32, 1 int64 in 901 tensors" in info
    assert len(info.splitlines()) < 12
    assert len(cli("eval", "--all", "log(x - 0.5)", "a.safetensors", "-o", "c.safetensors").err.splitlines()) < 10
    only = "--only", "layers.1?.*"
    lines = cli.run("diff", "a.safetensors", "b.safetensors", *only).out.decode().splitlines()
    assert len(lines) == 2 + 30 + 2
    assert "float32 against float16 in 30 tensors" in lines[-2]
    b = {
        name: it.astype("f8")
        for name, it in load_file("b.safetensors").items()
        if name[:8] == "layers.1" and name[9] == "."
    }
    errors = {name: np.linalg.norm(a[name] - it) / np.linalg.norm(it) for name, it in b.items()}
    worst = cli.json("diff", "a.safetensors", "b.safetensors", "--top", 2, *only, status=1)["tensors"]
    assert [it["name"] for it in worst] == sorted(errors, key=errors.get, reverse=True)[:2]
    x, y = (it[worst[0]["name"]].ravel().astype("f8") for it in (a, b))
    expected = max(errors.values()), x @ y / np.linalg.norm(x) / np.linalg.norm(y)
    assert (worst[0]["relative_l2"], worst[0]["cosine"]) == pytest.approx(expected)


def test_two_folders(cli, rng):
    for side in "ab":
        os.makedirs(f"{side}/deep")
        np.save(f"{side}/deep/x.npy", [1, 2])
        np.savez(f"{side}/y.npz", same=[1], other=[ord(side)])
        Path(f"{side}/notes.txt").write_text(side)
    np.save("b/z.npy", 1)
    report = cli.json("diff", "a", "b", status=1)
    assert {it["name"]: it["equal"] for it in report["tensors"]} == {
        "deep/x.npy": True,
        "y.npz:same": True,
        "y.npz:other": False,
        "z.npy": False,
    }
    assert report["skipped"] == ["notes.txt"]
    os.mkdir("c")
    model(rng, "c/model.safetensors")
    cli("convert", "--all", "c", "-o", "d/model.safetensors.index.json", "--shard-size", 200)
    assert cli.json("diff", "c", "d")["compared"] == 7


@pytest.mark.seeds(10)
def test_tensors_of_one_shape_share_a_pass_and_keep_their_own_errors(cli, rng):
    tensors, limits = model(rng, "a.safetensors", 9, "f2"), random_limits(rng)
    line = "eval", "--all", "x * 2", "a.safetensors", "-o", "b.safetensors"
    assert len(cli.json(*line, "--explain")["passes"]) == 4
    report = cli.json(*line, *limits)
    assert_holds("b.safetensors", doubled := {name: it * 2 if it.ndim else it for name, it in tensors.items()})
    assert {it["address"].partition(":")[2]: it["max"] for it in report["outputs"]} == pytest.approx(
        {name: it.max() for name, it in doubled.items()}
    )
    tensors["layers.5.q.weight"][2, 3] = 60000
    save_file(tensors, "a.safetensors")
    assert "cannot hold 120000.0 at [2, 3] of b.safetensors:layers.5.q.weight" in cli.fails(*line, "-f", *limits)


@pytest.mark.seeds(20)
def test_small_tensors_run_side_by_side(cli, rng):
    tensors = {f"t{n}": rng.standard_normal(rng.integers(1, 40, 2)).astype("f4") for n in range(9)}
    save_file(tensors, "a.safetensors")
    program, limits = "(x @ x.T) * (sum(x) > median(x))", ["--memory", pick(rng, ["256K", "1G"])]
    for threads in (1, 3):
        cli("eval", "--all", program, "a.safetensors", "-o", f"{threads}.safetensors", *limits, "--threads", threads)
    assert_holds("3.safetensors", found := load_file("1.safetensors"))
    for name, x in tensors.items():
        np.testing.assert_allclose(found[name], (x @ x.T) * (x.sum(dtype="f8") > np.median(x)), atol=1e-4)
    save_file({name: x + np.float32(int(name[1])) for name, x in tensors.items()}, "b.safetensors")
    report = cli.json("diff", "a.safetensors", "b.safetensors", *limits, status=1)
    assert [(it["name"], it["count"]) for it in report["tensors"]] == [
        (name, x.size * (name != "t0")) for name, x in tensors.items()
    ]


@pytest.mark.parametrize("first", [0, 3])
@pytest.mark.parametrize(("program", "cause"), [("cumsum(6 // (x - 9))", "by zero"), ("x[x]", "out of range")])
def test_a_failure_among_small_tensors_names_its_own(cli, first, program, cause):
    save_file({f"t{n}": np.full(n + 1, 9 * (n == 4)) for n in range(first, 6)}, "a.safetensors")
    message = cli.fails("eval", "--all", program, "a.safetensors", "-o", "out.safetensors", "--threads", 3)
    assert cause in message and ":t4" in message
    assert os.listdir() == ["a.safetensors"]
