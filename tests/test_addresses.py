"""How an input is named, found and piped in."""

import gzip
import os
import shutil
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from faults import forked
from support import assert_same, npy_bytes

X = np.arange(24).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def files(cli):
    os.mkdir("lr=0.1")
    for path in ("a.npy", "lr=0.1/w[3].npy", "12:30.npy", "a.npy[7]", "k=v.npy", "wrong.h5", "bare", "e.npy"):
        Path(path).write_bytes(npy_bytes(X))
    Path("a.npy.gz").write_bytes(gzip.compress(npy_bytes(X)))
    np.savez("pair.npz", values=X, other=-X)
    np.savez("one.npz", note="text", values=X)
    np.save("table.npy", np.rec.fromarrays([X, -X], names="price,cost"))
    with h5py.File("run.h5", "w") as file:
        file.update({"grp/x": X, "dense/kernel:0": X + 1, "w[0]": X + 2, "w": X + 3, "note": "text"})


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        *[(path, X) for path in ("lr=0.1/w[3].npy", "12:30.npy", "a.npy[7]", "k=v.npy", "wrong.h5", "bare")],
        *[(address, X) for address in ("a.npy.gz", "one.npz", "pair.npz:values", "pair.npz::values", "y=a.npy")],
        *[(address, X) for address in ("run.h5:/grp/x", "run.h5::grp/x", "table.npy:price", "y=k=v.npy")],
        ("run.h5:/dense/kernel:0", X + 1),
        ("run.h5:/dense/kernel:0[1:]", X[1:] + 1),
        ("run.h5:w[0]", X + 2),
        ("run.h5:w[0][1]", X[1] + 2),
        ("run.h5:w[1]", X[1] + 3),
        ("lr=0.1/w[3].npy[1]", X[1]),
        ("table.npy:cost[:, -1]", -X[:, -1]),
        ("a.npy[::-1, 1:, ::2]", X[::-1, 1:, ::2]),
        ("a.npy[..., None, -1]", X[..., None, -1]),
        ("a.npy[ 1 , 2 , 3 , ]", X[1, 2, 3]),
        ("a.npy[5:99]", X[5:99]),
        (f"a.npy[-{10**30}:{10**30}:{10**30}]", X[:1]),
    ],
)
def test_an_address(cli, address, expected):
    assert_same(cli.result("convert", address), expected)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("b.npy", "b.npy: no such file; did you mean"),
        ("gone/a.h5:/x[0]", "gone/a.h5: no such file"),
        ("", "'': no such file"),
        ("lr=0.1", "is a folder without a model"),
        ("a.npy/b", "Not a directory"),
        ("pair.npz", "values, other"),
        ("run.h5", "holds 4 tensors"),
        ("table.npy", "price, cost"),
        ("run.h5:/grp/y", "did you mean /grp/x?"),
        ("run.h5:/grp", "is a group"),
        ("run.h5:/note", "run.h5:/note: holds text"),
        ("one.npz:note", "one.npz:note: holds text"),
        ("a.npy:x", "leave out :x"),
        ("a.npy[2]", "out of"),
        ("a.npy[0, 0, 0, 0]", "a.npy[0, 0, 0, 0]: "),
        ("a.npy[::0]", "step"),
        ("a.npy[..., ...]", "..."),
        *[(f"a.npy{text}", "is not a slice") for text in ("[1.5]", "[", "[]", "[0][0]", "[[0, 1]]", "[1:2:3:4]")],
    ],
)
def test_a_bad_address(cli, address, message):
    assert message in cli.fails("convert", address, "-o", "new/out.npy")


def test_objects_are_refused_by_name(cli):
    np.save("objects.npy", np.array([{}, None]))
    assert "objects" in cli.fails("sort", "objects.npy").removeprefix("tensorcli: error: objects.npy")


@pytest.mark.parametrize(
    ("program", "addresses", "expected"),
    [
        ("a + other", ["a.npy[0]", "pair.npz:other"], X[0] - X),
        ("x - w", ["run.h5:/grp/x", "run.h5:w"], X - X - 3),
        ("one + x", ["one.npz"], 2 * X),
        ("p * q", ["p=a.npy", "q=a.npy[1]"], X * X[1]),
        ("e", ["e.npy"], X),
        ("max(x) - max", ["max=a.npy"], 23 - X),
        ("e", ["e.npy", "a.npy", "a.npy.gz"], X),
    ],
)
def test_what_an_input_is_called(cli, program, addresses, expected):
    assert_same(cli.result("eval", program, *addresses), expected)


def test_a_shared_name_cannot_be_used(cli):
    assert "both called a" in cli.fails("eval", "a", "a.npy", "a.npy.gz")


@pytest.mark.parametrize("way", ["pipe", "fifo", "redirected"])
@pytest.mark.parametrize(
    ("path", "rest", "expected"),
    [("a.npy", "[::-1]", X[::-1]), ("a.npy.gz", "", X), ("pair.npz", ":other", -X), ("run.h5", ":/grp/x[1]", X[1])],
)
def test_any_format_comes_through_a_stream(cli, way, path, rest, expected):
    data = Path(path).read_bytes()
    if way == "pipe":
        result = cli.result("convert", f"-{rest}", stdin=data)
    elif way == "fifo":
        os.mkfifo("fifo")
        threading.Thread(target=Path("fifo").write_bytes, args=[data], daemon=True).start()
        result = cli.result("convert", f"fifo{rest}")
    else:
        assert not forked(["convert", f"-{rest}", "-o", "out.npy"], lambda: os.dup2(os.open(path, os.O_RDONLY), 0))
        result = np.load("out.npy")
    assert_same(result, expected)


def test_standard_input_is_named_twice(cli):
    assert_same(cli.result("eval", "b - a", "a=-[0]", "b=-[1]", stdin=npy_bytes(X)), X[1] - X[0])


def test_a_terminal_is_no_input(cli, capfdbinary):
    assert forked(["sort", "-"], lambda: os.dup2(os.openpty()[1], 0)) == 2
    assert b"standard input: is a terminal" in capfdbinary.readouterr().err


def test_a_file_name_need_not_be_utf8(cli):
    shutil.copy("run.h5", path := os.fsdecode(b"caf\xe9.h5"))
    cli("convert", f"{path}:w", "-o", f"{path}:copy")
    assert_same(cli.result("convert", f"{path}:copy"), X + 3)


@pytest.mark.seeds(4)
def test_random_addresses_give_a_result_or_a_clean_error(cli, rng):
    starts = ["a.npy", "pair.npz", "run.h5", "table.npy", "lr=0.1/", "o.h5", "o.npz", "o.safetensors", "o.csv", "y="]
    parts = [*"::[[]],,-=.01 w\n\udce9é", "::", "w/", "grp/x", "values", "price", "...", "None", "9" * 30, "n" * 300]
    for _ in range(60):
        address = str(rng.choice(starts)) + "".join(rng.choice(parts, rng.integers(6)))
        for args in ([address, "-o", "out.npy"], ["e.npy[0]", "-o", address]):
            outcome = cli.run("convert", *args, "-fq")
            assert outcome.status in (0, 2) and "a fault in" not in outcome.err, (args, outcome.err)
            assert outcome.err.count("tensorcli: error: ") == outcome.status // 2
