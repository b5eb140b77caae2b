"""A command on a whole container looks at every number in it, or fails."""

import json
import zipfile
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
from faults import contents
from safetensors import deserialize
from safetensors.numpy import load_file, save_file
from scipy import sparse
from support import assert_same, load, pick, random_limits

WHOLE_FILE = [["diff", "{0}", "{0}"], ["check", "{0}"], ["convert", "--all", "{0}", "-o", "out.h5"]]


def statuses(cli, path):
    return [cli.run(*(word.format(path) for word in command)).status for command in WHOLE_FILE]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"data": ["text"]}, 0),
        ({"shape": (2,), "dtype": h5py.ref_dtype}, 0),
        ({"data": h5py.Empty("f4")}, 0),
        ({"data": np.void(b"abc")}, 2),
        ({"shape": (2,), "dtype": h5py.vlen_dtype("i4")}, 2),
        ({"data": np.zeros(2, np.longdouble)}, 2),
        ({"data": np.zeros(2, [("a", "f4"), ("b", "V3")])}, 2),
    ],
)
def test_only_text_and_objects_are_passed_over_in_hdf5(cli, options, status):
    with h5py.File("f.h5", "w") as file:
        file["x"] = [1.0]
        file.create_dataset("other", **options)
    assert statuses(cli, "f.h5") == [status, status, 0]
    with h5py.File("f.h5") as file, h5py.File("out.h5") as copy:  # HDF5 can hold them all
        assert copy["other"].id.get_type() == file["other"].id.get_type()
    assert cli.run("convert", "--all", "f.h5", "-o", "out.npz").status == status


@pytest.mark.parametrize(("dtype", "status"), [("U2", 0), ("O", 0), ("V2", 2), ("M8[s]", 2), ("g", 2)])
def test_only_text_and_objects_are_passed_over_in_npz(cli, dtype, status):
    np.savez("f.npz", x=[1.0], other=np.zeros(2, dtype))
    assert statuses(cli, "f.npz") == [status] * 3
    assert_same(cli.result("convert", "f.npz"), [1.0])


@pytest.mark.parametrize(("data", "status"), [(b"Read me.\n", 0), (bytes(range(20)), 2)])
def test_a_member_that_is_no_array(cli, data, status):
    np.savez("f.npz", x=[1.0])
    with zipfile.ZipFile("f.npz", "a") as archive:
        archive.writestr("other", data)
    assert statuses(cli, "f.npz") == [status] * 3


def test_diff_goes_on_past_what_it_cannot_read(cli):
    np.savez("a.npz", raw=np.zeros(2, "V2"), x=[1])
    np.savez("b.npz", raw=np.zeros(2, "V2"), x=[2])
    report = cli.json("diff", "a.npz", "b.npz", status=2)
    assert [tensor["count"] for tensor in report["tensors"]] == [1] and "raw bytes" in report["errors"][0]
    assert b"agree exactly in the 1 tensor that could be compared" in cli.run("diff", "a.npz", "a.npz").out


@pytest.mark.seeds(4)
@pytest.mark.parametrize(
    ("code", "name", "bits"),
    [
        ("F8_E8M0", "float8_e8m0fnu", 8),
        ("F4", "float4_e2m1fn", 4),
        ("F6_E2M3", "float6_e2m3fn", 6),
        ("F6_E3M2", "float6_e3m2fn", 6),
    ],
)
def test_the_smallest_floats_of_safetensors(cli, rng, code, name, bits):
    fields = rng.integers(0, 1 << bits, (4, 3, 37), "u1")
    data = sum(int(field) << bits * place for place, field in enumerate(fields.flat)).to_bytes(
        fields.size * bits // 8, "little"
    )
    header = json.dumps({"w": {"dtype": code, "shape": fields.shape, "data_offsets": [0, len(data)]}}).encode()
    Path("m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    values, limits = fields.view(getattr(ml_dtypes, name)).astype("f4"), random_limits(rng)
    step = pick(rng, [1, 2, -3, 20])
    assert_same(cli.result("convert", f"m.safetensors[1::2, :, 1::{step}]", *limits), values[1::2, :, 1::step], False)
    assert_same(cli.result("sort", "m.safetensors", *limits), np.sort(values, stable=True), False)
    assert_same(cli.result("eval", "max(x, axis=0)", "m.safetensors", *limits), values.max(0), False)
    assert_same(cli.result("where", "m.safetensors", *limits), np.argwhere(values))
    cli("convert", "--all", "m.safetensors", "-o", "copy.safetensors", *limits)
    ((_, copy),) = deserialize(Path("copy.safetensors").read_bytes())
    assert (copy["dtype"], bytes(copy["data"])) == (code, data)


@pytest.mark.parametrize(("value", "dtype"), [(7, "float4_e2m1fn"), (np.nan, "float6_e2m3fn"), (0, "float8_e8m0fnu")])
def test_a_cast_to_those_loses_nothing(cli, value, dtype):
    np.save("x.npy", [1.0, 1.0, 1.0, value])
    assert "at [3]" in cli.fails("convert", "x.npy", "--dtype", dtype, "-o", "m.safetensors")


@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_what_lies_beside_a_sparse_matrix(cli, suffix):
    name = "m/score" if suffix == "h5" else "score"
    sparse.save_npz("eye.npz", sparse.eye_array(2, format="csr"))
    for path, score in ((f"a.{suffix}", "[1, nan]"), (f"b.{suffix}", "[1, 2.0]")):
        cli("convert", "eye.npz", "-o", path + ":m" * (suffix == "h5"))
        cli("eval", f"array({score})", "-o", f"{path}:{name}")
    a, b = f"a.{suffix}", f"b.{suffix}"
    assert [tensor["name"].strip("/") for tensor in cli.json("info", a)["files"][0]["tensors"]] == [name[:-6], name]
    assert [cli.run(*args).status for args in (["diff", a, b], ["check", a], ["check", b])] == [1, 1, 0]
    cli("convert", "--all", a, "-o", f"copy.{suffix}")
    cli("diff", a, f"copy.{suffix}")
    cli("eval", "x * 3", a, "-fo", a + ":m" * (suffix == "h5"))
    assert_same(cli.result("convert", a), 3 * np.eye(2))
    assert_same(cli.result("convert", f"{a}:{name}"), [1, np.nan])


def test_further_names_are_compared_and_checked(cli):
    for path, best in (("a.h5", "/runs/1"), ("b.h5", "/runs/2")):
        with h5py.File(path, "w") as file:
            file["runs/1/w"], file["runs/2/w"], file["links/best"] = [1.0], [np.nan], h5py.SoftLink(best)
    assert [tensor["name"] for tensor in cli.json("diff", "a.h5", "b.h5", status=1)["tensors"] if tensor["count"]] == [
        "links/best/w"
    ]
    assert [cli.run("check", f"{path}:/links").status for path in ("a.h5", "b.h5")] == [0, 1]
    cli("convert", "--all", "a.h5", "-o", "copy.npz")
    assert cli.json("diff", "a.h5", "copy.npz")["skipped"] == ["the link links/best/w"]


def test_a_float_dtype_casts_only_floats(cli):
    np.savez("m.npz", w=np.ones(2), ids=np.array([70001]), mask=[True])
    cli("convert", "--all", "m.npz", "--dtype", "float16", "-o", "a.safetensors")
    assert {name: it.dtype for name, it in load_file("a.safetensors").items()} == {"w": "f2", "ids": "i8", "mask": "?"}
    cli("convert", "--all", "m.npz:ids", "--dtype", "float32", "-o", "b.npz")
    cli("convert", "--all", "m.npz", "--dtype", "int32", "-o", "c.npz")
    assert (load("b.npz:ids").dtype, load("c.npz:w").dtype) == ("float32", "int32")


@pytest.mark.parametrize("path", ["m.h5", "m.npz", "m.safetensors"])
def test_two_models_are_mixed_only_if_that_is_asked_for(cli, path):
    save_file({"w": np.array([1]), "stale": np.array([2])}, "old.safetensors")
    save_file({"w": np.array([3])}, "new.safetensors")
    write = "convert", "--all", "new.safetensors", "-o", path
    cli("convert", "--all", "old.safetensors", "-o", path)
    assert "stale; add --merge" in cli.fails(*write, "-f")
    assert "use --force" in cli.fails(*write, "--merge") and "use --force" in cli.fails(*write, "--replace")
    cli(*write, "-f", "--merge")
    assert contents(path) == {"w": [3], "stale": [2]}
    cli(*write, "-f", "--replace")
    cli(*write, "-f")
    assert contents(path) == {"w": [3]}

    cli("convert", "--all", "old.safetensors", "-o", f"{path}:group")
    assert "group/stale" in cli.fails(*write[:-1], f"{path}:group", "-f")
    cli(*write[:-1], f"{path}:group", "-f", "--replace")
    assert sorted(tensor["name"].strip("/") for tensor in cli.json("info", path)["files"][0]["tensors"]) == [
        "group/w",
        "w",
    ]


@pytest.mark.parametrize(
    "args",
    [
        "convert x.npy -o ftp://key:secret@bucket/x.npy",
        "show az://bucket/x.npy",
        "eval a a=sftp://host/x.npy?secret",
        "sort --each ftp://bucket/*.npy -o {stem}.npy",
        "sort --each x.npy -o ftp://bucket/{stem}.npy",
        "plot x.npy -o ftp://bucket/x.png",
    ],
)
def test_an_address_with_a_scheme_is_no_path(cli, args):
    np.save("x.npy", [1])
    Path("az:/bucket").mkdir(parents=True)
    np.save("az:/bucket/x.npy", [1])
    message = cli.fails(*args.split())
    assert ":// addresses are not supported" in message and "secret" not in message


def test_numbers_behind_several_links_or_odd_names_are_seen(cli):
    with h5py.File("a.h5", "w") as file:
        file["raw/bad"], file["run/ok"], file["#refs#/a"] = [np.nan], [1.0], [np.nan]
        file["run/data"], file["latest"] = file["raw"], h5py.SoftLink("/run")
        file["raw/back"] = h5py.SoftLink("/run")
        file["far"], file["h/ok"], file["h/link"] = h5py.ExternalLink("gone.h5", "/"), [1], h5py.SoftLink("/far/x")
    assert [cli.run("check", f"a.h5:/{group}").status for group in ("latest", "#refs#", "h")] == [1, 1, 2]
    for path, value in (("a.safetensors", 1), ("b.safetensors", 2)):
        save_file({"/w": np.array([value]), "w": np.array([0])}, path)
    assert cli.run("diff", "a.safetensors", "b.safetensors").status == 1


def test_a_member_named_like_a_part_of_another_sparse_layout_is_kept(cli):
    sparse.save_npz("s.npz", sparse.csr_array(np.eye(2)))
    np.savez("a.npz", **np.load("s.npz"), offsets=[np.nan])
    cli("eval", "x * 2", "a.npz", "-fo", "a.npz")
    assert (cli.run("check", "a.npz").status, sparse.load_npz("a.npz").sum()) == (1, 4)
