"""PyTorch's files, GGUF, shards and raw values."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import ROOT, assert_same, pick, random_limits, random_tensor

SAMPLE = ROOT / "samples/checkpoint.pt"
BASE = np.arange(60, dtype="f4").reshape(3, 4, 5)
# What PyTorch saved as the sample, in NumPy's terms.
IN_SAMPLE = {
    "model/fc.weight": BASE[0],
    "model/fc.bias": BASE[0, 0].astype(ml_dtypes.bfloat16),
    "model/tied.weight": BASE[0],
    "views/0": BASE.transpose(2, 0, 1)[1::2, :, 1:],
    "views/1": np.broadcast_to(BASE[1, :, 2:3], (2, 4, 3)),
    "views/2": np.lib.stride_tricks.sliding_window_view(BASE.ravel(), 4)[::3],
    "views/3": (BASE[0] * 1j).conj(),
    "step": np.int64(7),
    "narrow": BASE[0].astype(ml_dtypes.float8_e4m3fn),
    "empty": np.zeros((0, 3), bool),
}


@pytest.mark.parametrize("name", IN_SAMPLE)
def test_the_sample_checkpoint(cli, rng, name):
    assert_same(cli.result("convert", f"{SAMPLE}:{name}", *random_limits(rng)), IN_SAMPLE[name], bits=False)


def test_objects_in_a_checkpoint_are_passed_over(cli):
    err = cli("convert", "--all", SAMPLE, "-o", "out.npz").err
    assert "left out what is not a numeric tensor: epoch, args" in err
    assert set(np.load("out.npz")) == set(IN_SAMPLE)


@pytest.mark.seeds(30)
def test_against_pytorch(cli, rng):
    torch = pytest.importorskip("torch")
    dtype = pick(rng, ["bool", "uint8", "int16", "uint16", "int64", "float16", "float32", "float64", "complex64"])
    tensor = torch.from_numpy(random_tensor(rng, (4, 5, 6), dtype))
    view = tensor.permute(*map(int, rng.permutation(3)))[1:, :: pick(rng, [1, 2])].unfold(2, 2, pick(rng, [1, 3]))
    view = pick(rng, [view, view[..., :1].expand(-1, -1, -1, 3), view[0, 0, 0, 0], view[:, None, 1]])
    torch.save({"a": {"b": view}, "whole": tensor, "sparse": torch.eye(2).to_sparse()}, "x.ckpt")
    assert_same(cli.result("convert", "x.ckpt:a/b", *random_limits(rng)), view.numpy())
    assert "is a tensor that tensorcli does not read" in cli.run("check", "x.ckpt").err


class Harmful:
    def __reduce__(self):
        return os.mkdir, ("made",)


def with_pickle(data, path="x.pt", compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(SAMPLE) as sample, zipfile.ZipFile(path, "w", compression) as archive:
        for name in sample.namelist():
            archive.writestr(name, data(sample.read(name)) if name.endswith(".pkl") else sample.read(name))


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_runs_nothing(cli, protocol):
    with_pickle(lambda _: pickle.dumps({"a": Harmful(), "b": [Path("x"), np.ones(3)]}, protocol))
    assert [it["name"] for it in cli.json("info", "x.pt")["files"][0]["tensors"]] == [""]
    assert not os.path.exists("made")


def test_a_checkpoint_that_was_zipped_again(cli):
    with_pickle(bytes, compression=zipfile.ZIP_DEFLATED)
    cli("diff", "x.pt", SAMPLE)


@pytest.mark.seeds(30)
def test_a_damaged_pickle_gives_a_clean_error(cli, rng):
    def damaged(data):
        data = bytearray(data)
        data[rng.integers(len(data))] = rng.integers(256)
        return bytes(data)

    for _ in range(10):
        with_pickle(damaged)
        assert "a fault in tensorcli" not in cli.run("check", "x.pt", "-e", "x == x").err


def write_gguf(tensors):
    writer = gguf.GGUFWriter("x.gguf", "llama")
    writer.add_token_list(["a", "bc"])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", "Q4_0", "Q8_0", "Q4_K", "Q6_K", "IQ4_XS", "MXFP4"])
def test_gguf_against_its_makers_reader(cli, rng, name):
    kind = gguf.GGMLQuantizationType[name]
    width, nbytes = gguf.GGML_QUANT_SIZES[kind]
    write_gguf({"w": (rng.integers(0, 60, (2, 3, 512 // width * nbytes), "u1"), kind), "n": (np.arange(3), None)})
    stored = gguf.GGUFReader("x.gguf").tensors[0]
    expected = gguf.dequantize(stored.data, kind)
    for text, index in {"...": ..., "1, ::2, 7:300:3": np.s_[1, ::2, 7:300:3], ":, 1, 300": np.s_[:, 1, 300]}.items():
        actual = cli.result("eval", "float32(x)", f"x.gguf:w[{text}]", "--memory", pick(rng, ["16K", "1G"]))
        assert_same(actual, expected[index])
    assert cli.json("info", "x.gguf", "--attrs")["files"][0]["attributes"][""]["general.architecture"] == "llama"


def test_gguf_that_cannot_be_read(cli):
    write_gguf({"w": (np.zeros((1, 292), "u1"), gguf.GGMLQuantizationType.Q8_K), "v": (np.ones(99, "f4"), None)})
    assert "is quantised as Q8_K" in cli.fails("convert", "x.gguf:w", "-o", "w.npy")
    data = Path("x.gguf").read_bytes()
    for length in (10, 60, 170, len(data) - 40):
        Path("x.gguf").write_bytes(data[:length])
        assert "cut short" in cli.fails("convert", "x.gguf:v", "-o", "w.npy")


INDEX = "m/model.safetensors.index.json"


def model(count, scale=1):
    tensors = {f"layers.{number}.weight": np.full((4, 8), scale * number, "f4") for number in range(count)}
    save_file(tensors, "in.safetensors", {"format": "pt"})
    return tensors


def assert_sharded(expected):
    """The folder has the index, the shards that it names, and nothing else."""
    shards = json.loads(Path(INDEX).read_text())["weight_map"]
    assert set(os.listdir("m")) == {*shards.values(), os.path.basename(INDEX)}
    assert shards.keys() == expected.keys()
    for name, shard in shards.items():
        assert_same(load_file(f"m/{shard}")[name], expected[name])
    return sorted(set(shards.values()))


def test_shards_are_written_read_and_replaced(cli):
    line = "convert", "--all", "in.safetensors", "-o", INDEX, "--shard-size", 300
    tensors = model(5)
    cli(*line)
    assert assert_sharded(tensors) == [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
    for address in ("m", "m/", INDEX):
        cli("diff", address, "in.safetensors")
    assert_same(cli.result("convert", "m/:layers.3.weight"), tensors["layers.3.weight"])
    assert "use --force" in cli.fails(*line)
    cli("eval", "--all", "2 * x", "m", "-o", INDEX, "--shard-size", 300, "--force")
    assert_sharded(tensors := model(5, 2))
    fewer = model(2, 3)
    assert "add --merge" in cli.fails(*line, "--force")
    cli(*line, "--force", "--merge")
    assert_sharded(tensors | fewer)
    cli(*line, "--force", "--replace")
    assert_sharded(fewer)


@pytest.mark.parametrize("step", range(4))
def test_a_failure_keeps_the_old_shards_in_use(cli, monkeypatch, step):
    model(5)
    cli("convert", "--all", "in.safetensors", "-o", INDEX, "--shard-size", 300)
    line, replace, calls = ("eval", "--all", "x + 1", "m", "-o", INDEX, "--shard-size", 300, "-f"), os.replace, []

    def failing(source, target):
        if calls.append(target) or len(calls) > step:
            raise OSError(5, "Input/output error")
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    assert "Input/output error" in cli.fails(*line)


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        ({"a": "gone.safetensors"}, "names the shard gone.safetensors, which is not there"),
        ({"a": "../in.safetensors"}, "outside its own folder"),
        ({"a": "/etc/passwd"}, "outside its own folder"),
        ({"a": "s-1-of-1.safetensors"}, "says that a is in s-1-of-1.safetensors, which lacks it"),
        ({"a": os.path.basename(INDEX)}, "is neither safetensors nor"),
        (["a"], "needs a weight_map"),
    ],
)
def test_a_bad_index(cli, shards, message):
    os.mkdir("m")
    save_file(model(1), "m/s-1-of-1.safetensors")
    Path(INDEX).write_text(json.dumps({"weight_map": shards}))
    assert message in cli.fails("info", "m")


def test_shards_are_not_written_where_an_older_file_would_hide_them(cli):
    os.mkdir("m")
    save_file(model(1), "m/model.safetensors")
    assert "loaders would take model.safetensors" in cli.fails("convert", "--all", "m", "-o", INDEX, "-f")


@pytest.mark.parametrize("start", [b"", b"\x1f\x8b", b"PK\x03\x04", b"1,2\n"])
def test_raw_values(cli, rng, start):
    data = start + rng.bytes(240 - len(start))
    Path("x.bin").write_bytes(data)
    np.save("dark.npy", dark := np.ones((4, 5), "u2"))
    expected = np.frombuffer(data, ">u2").reshape(-1, 4, 5).astype("u2")
    assert_same(cli.result("eval", "x // dark", "x.bin", "dark.npy", "--as", ">u2:-1,4,5"), expected // dark)
    assert_same(cli.result("convert", "-", "--as", "uint8", "--offset", 7, stdin=data), np.frombuffer(data, "u1")[7:])
    assert cli("convert", "x.bin", "--as", "int16:6x20", "--to", "raw").out == data
    assert "has 240 bytes, and shape (-1, 7) of uint16 needs a multiple of 14" in cli.fails(
        "show", "x.bin", "--as", "u2:-1,7"
    )
