"""A damaged input is an error that names it, and never zeros."""

import gzip
import os
import re
import time
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from faults import start, wait
from safetensors.numpy import save_file
from support import assert_same, npy_bytes, pick

from tensorcli.api.results import Results

X = np.random.default_rng(0).integers(1, 1000, (40, 500))
HDF5 = {
    "plain.h5": {},
    "small.h5": {"chunks": (1, 100)},
    "large.h5": {"chunks": (10, 500)},
    "gzip.h5": {"chunks": (10, 500), "compression": "gzip"},
    "small-gzip.h5": {"chunks": (1, 100), "compression": "gzip"},
    "fletcher.h5": {"chunks": (10, 500), "fletcher32": True},
}
FILES = ["a.npy", "a.npy.gz", "stored.npz", "deflated.npz", "a.safetensors", *HDF5]


def write(path, array=X):
    if path in HDF5:
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=array, **HDF5[path])
    elif path.endswith(".npz"):
        (np.savez if path == "stored.npz" else np.savez_compressed)(path, x=array)
    elif path.endswith(".safetensors"):
        save_file({"x": array}, path)
    else:
        Path(path).write_bytes(gzip.compress(npy_bytes(array), mtime=0) if path.endswith(".gz") else npy_bytes(array))
    return Path(path).read_bytes()


def npy_with(header, data=b""):
    return b"\x93NUMPY\x02\x00" + len(header).to_bytes(4, "little") + header.encode() + data


def described(shape):
    return f"{{'descr': '<i8', 'fortran_order': False, 'shape': {shape}}}"


@pytest.mark.parametrize("path", FILES)
def test_a_file_that_is_cut_short(cli, path):
    data = write(path)
    np.save("old.npy", [1])
    for length in (0, 3, 9, 40, len(data) // 2, len(data) - 1):
        Path(path).write_bytes(data[:length])
        cause = "is empty" if not length else "" if length < 9 else "cut short"
        for address, name in ((path, path), ("-", "standard input")):
            message = cli.fails("sort", address, "-fo", "old.npy", "--indices", "new/i.h5", stdin=data[:length])
            assert re.match(f"tensorcli: error: {name}.*{cause}", message.splitlines()[-1]), length


@pytest.mark.parametrize("path", [path for path in FILES if path != "a.npy.gz"])
def test_a_file_that_is_cut_short_while_it_is_read(cli, monkeypatch, path):
    def cut_first(*args):
        os.truncate(path, size // 2)
        return real(*args)

    size, real = len(write(path)), Results.run
    monkeypatch.setattr(Results, "run", cut_first)
    outcome = cli.run("eval", "x + 1", path, "-o", "out.npy")
    assert (outcome.status, os.listdir()) == (2, [path])
    assert re.search(f"error: {path}.*(cut short|damaged)", outcome.err)


def test_a_file_that_is_rewritten_while_it_is_read(cli, monkeypatch):
    write("a.npy")
    os.utime("a.npy", (0, 0))
    real = Results.run
    monkeypatch.setattr(Results, "run", lambda *args: (real(*args), write("a.npy", -X))[0])
    outcome = cli.run("eval", "sum(x)", "a.npy")
    assert (outcome.status, outcome.out) == (2, b"") and "a.npy: was changed while" in outcome.err


@pytest.mark.parametrize("command", ["sort", "argmax", "where", "csr-pack", "check", "info --stats", "eval sum(x)"])
@pytest.mark.parametrize("path", ["a.npy.gz", "stored.npz", "deflated.npz", "gzip.h5", "small-gzip.h5", "fletcher.h5"])
def test_a_flipped_bit(cli, path, command):
    data = bytearray(write(path))
    place = len(data) // 2
    if path in HDF5:
        with h5py.File(path) as file:
            place = file["x"].id.get_chunk_info(2).byte_offset + 50
    data[place] ^= 4
    Path(path).write_bytes(data)
    outcome = cli.run(*command.split(), path)
    assert outcome.status == 2 and re.search(f"error: {path}.*(damaged|CRC)", outcome.err), outcome.err


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x7fELF\x02\x01" + bytes(range(256)), ".npy, .npz, HDF5"),
        (npy_with(described((10**9, 10**9))), "is cut short"),
        (npy_with(described((2**32, 2**31))), "more elements than"),
        (npy_with(described((1,) * 33), bytes(8)), "limit of 32"),
        (npy_with(described((-1,))), "negative"),
        (npy_with(described((1,)), bytes(8) + b"more"), "4 more bytes"),
        (npy_with(described((1,)) + " " * 2**20, bytes(8)), "limit is 1.0 MiB"),
        (npy_with("open('made', 'w')"), "damaged .npy header"),
        (npy_with("[" * 5000), "damaged .npy header"),
        ((10**8 + 1).to_bytes(8, "little") + b"{}", "limit is 100 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_or_an_impossible_header(cli, data, message):
    Path("a.npy").write_bytes(data)
    assert message in cli.fails("sort", "a.npy", "-o", "out.npy")


@pytest.mark.parametrize("place", [0, 1, 5000, X.size - 1])
@pytest.mark.parametrize("to", ["npy", "npz", "hdf5", "csv", "tsv"])
@pytest.mark.parametrize("shape", [X.shape, (X.size,)])
def test_a_failed_stage_fails_the_next(cli, shape, to, place):
    np.save("a.npy", (np.arange(X.size) != place).reshape(shape))
    first = cli.run("eval", "7 // x", "a.npy", "--to", to, "--memory", "64K")
    assert first.status == 2
    for second in (["eval", "sum(x)", "-"], ["convert", "-[:1]"], ["where", "-", "--limit", 1]):
        assert "standard input" in cli.fails(*second, stdin=first.out)


@pytest.mark.parametrize("to", ["npy", "npz", "hdf5", "safetensors", "csv"])
def test_a_stage_that_fails_after_its_last_element_fails_the_next(cli, to):
    data = bytearray(write("stored.npz"))
    data[len(data) // 2] ^= 1
    Path("stored.npz").write_bytes(data)
    first = cli.run("convert", "stored.npz", "--to", to)
    assert first.status == 2
    assert "standard input" in cli.fails("eval", "sum(x)", "-", stdin=first.out)


def test_a_slow_reader_of_text_hears_of_the_failure(cli):
    def fail_with_a_full_pipe(*args):
        real(*args)
        os.set_blocking(1, False)
        try:
            while True:
                os.write(1, b"0\n" * 2048)
        finally:
            os.set_blocking(1, True)
            os.mkdir("full")

    def prepare():
        os.dup2(writer, 1)
        Results.run = fail_with_a_full_pipe

    real, (reader, writer) = Results.run, os.pipe()
    child = start(["eval", "arange(40000)", "--to", "csv"], prepare)
    os.close(writer)
    with open(reader, "rb") as pipe:
        for _ in range(100):  # the bound is for systems whose pipes cannot hold the table
            time.sleep(0.02 * (not os.path.exists("full")))
        time.sleep(0.1)
        assert pipe.read().endswith(b"\ntensorcli failed here\n")
    assert wait(child) == 2


WORDS = [b"-1", b"0", b"9" * 19, b"9" * 30, b"1e3", b"True", b"None", b"null", b"()", b"[]", b"{}", b"''", b'""']
WORDS += [b"'|O'", b"'<U3'", b"'|V0'", b"'<M8[s]'", b"'<f16'", b"'2i4'", b"[('a', '<i4', (2,))]", b"[('', '|V8')]"]
WORDS += [b"[('a', [])]", b'"BOOL"', b'"F4"', b"[0, 0]", b"(0, 9999999999999)"]


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        place = rng.integers(len(data))
        data[place] = pick(rng, [0, 1, 0x7F, 0x80, 0xFF, data[place] ^ 1 << rng.integers(8)])
    return bytes(data)


def reworded(rng, header):
    token = pick(rng, [*re.finditer(rb"\d+|False", header), *re.finditer(rb"'.*?'|\".*?\"|\(.*?\)|\[.*?\]", header)])
    return header[: token.start()] + pick(rng, WORDS) + header[token.end() :]


@pytest.mark.seeds(3)
@pytest.mark.parametrize("path", ["a.npy", "stored.npz", "deflated.npz", "a.safetensors"])
def test_random_headers_give_a_result_or_a_clean_error(cli, rng, path):
    small = X[:2, :3].copy()
    whole = write(path, small)
    for turn in range(40):
        if turn % 2:
            Path(path).write_bytes(mutated(rng, whole))
        elif path == "a.safetensors":
            header = reworded(rng, whole[8 : -small.nbytes])
            Path(path).write_bytes(len(header).to_bytes(8, "little") + header + small.tobytes())
        else:
            Path(path).write_bytes(
                data := npy_with(reworded(rng, described((2, 3)).encode()).decode(), small.tobytes())
            )
            if path.endswith(".npz"):
                with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED * (path != "stored.npz")) as archive:
                    archive.writestr("x.npy", data)
        damaged = Path(path).read_bytes()
        commands = [["convert", path], ["convert", "-"], ["info", path], ["eval", "1", "-o", f"{path}:new"]]
        for args in commands:
            outcome = cli.run(*args, stdin=damaged)
            assert outcome.status in (0, 2) and "a fault in" not in outcome.err, (args, damaged, outcome.err)
            assert "out of memory" not in outcome.err, (args, damaged)
            if args[0] == "convert" and turn % 2 and path.endswith(".npz") and not outcome.status:
                assert_same(cli.result("convert", "-", stdin=outcome.out), small)  # a checksum covers all of it
