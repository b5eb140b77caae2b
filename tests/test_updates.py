"""Replacing a tensor keeps what belongs to it and to its neighbours, and undoes no other update."""

import os
import time
import zipfile
from pathlib import Path

import anndata
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
from faults import contents, leftovers
from safetensors import safe_open
from scipy import sparse
from support import assert_same, load, pick, random_limits, sampled
from test_nothing_lost import race, save

from tensorcli.api.results import Results
from tensorcli.core import ownership, system
from tensorcli.formats import turns

STORAGE = [
    {},
    {"chunks": (3, 50), "maxshape": (None, 90)},
    {"chunks": (30, 70), "compression": "gzip", "shuffle": True, "maxshape": (None, None)},
    {"chunks": (40, 60), "compression": "gzip", "compression_opts": 7},
    {"chunks": (7, 9), "compression": "lzf", "fletcher32": True},
    {"chunks": (20, 80), **hdf5plugin.Zstd()},
    {"chunks": (20, 80), **hdf5plugin.Bitshuffle()},
    {"chunks": (20, 80), **hdf5plugin.Blosc()},
]


def storage(dataset):
    plist = dataset.id.get_create_plist()
    filters = [plist.get_filter(index)[0] for index in range(plist.get_nfilters())]
    return dataset.chunks, dataset.maxshape, dataset.compression_opts, filters


@pytest.mark.parametrize("program", ["x + 1", "x / 2"], ids=["same type", "another type"])
@pytest.mark.parametrize("number", sampled(range(len(STORAGE))))
def test_storage_attributes_scales_and_references_stay(cli, number, program):
    rng = np.random.default_rng(number)
    x, lon = rng.integers(0, 99, (50, 80)).astype(pick(rng, ["<i4", ">i2"])), np.arange(80)
    hdf5plugin.register()  # netCDF4, which other tests import, brings its own builds of some
    with h5py.File("f.h5", "w") as file:
        file.create_dataset("g/t", data=x, **STORAGE[number]).attrs.update(units="K", fixed=np.bytes_("abc"))
        file["lon"], file["hard"], file["soft"] = lon, file["g/t"], h5py.SoftLink("/g/t")
        file["lon"].make_scale("longitude")
        file["g/t"].dims[1].attach_scale(file["lon"])
        file.attrs["main"] = file["g/t"].ref
        file.create_dataset("list", data=[file["lon"].ref, file["g/t"].ref], dtype=h5py.ref_dtype)
        before = storage(file["g/t"])
    for address in (f"f.h5:{pick(rng, ['g/t', 'hard', 'soft'])}", "f.h5:lon"):
        cli("eval", program, address, "-fo", address, *pick(rng, [[], ["--in-place"]]), *random_limits(rng))
    with h5py.File("f.h5") as file:
        t = file["g/t"]
        np.testing.assert_array_equal(t, eval(program))
        np.testing.assert_array_equal(t.dims[1]["longitude"], eval(program, {"x": lon}))
        assert (storage(t), t.attrs["units"], t.attrs["fixed"]) == (before, "K", b"abc")
        users = [file.attrs["main"], file["list"][1], file["lon"].attrs["REFERENCE_LIST"][0][0], "hard", "soft"]
        assert all(file[user] == t for user in users) and file[file["list"][0]] == file["lon"]


def test_the_old_encoding_goes_unless_the_values_are_raw(cli):
    with h5py.File("f.h5", "w") as file:
        file["x"] = np.int16([4, -1])
        file["x"].attrs.update(scale_factor=0.5, _FillValue=np.int16(-1), units="K")
    cli("eval", "where(x < 0, x, x * 2)", "f.h5:x", "--raw", "-fo", "f.h5:x")
    assert_same(cli.result("convert", "f.h5"), [4, np.nan])
    cli("eval", "x + 1", "f.h5:x", "-fo", "f.h5:x")
    assert cli("eval", "sum(x)", "f.h5").out == b"5.0\n"
    with h5py.File("f.h5") as file:
        assert set(file["x"].attrs) == {"units", "_FillValue"}


def test_what_cannot_be_kept_is_refused(cli):
    with h5py.File("f.h5", "w") as file, h5py.File("other.h5", "w") as other:
        file.create_dataset("lossy", data=[0.5, 1.5], scaleoffset=1)
        file["lon"] = file["t"] = file["part"] = other["x"] = [1, 2]
        file["far"], file.attrs["region"] = h5py.ExternalLink("other.h5", "x"), file["part"].regionref[:1]
        file["lon"].make_scale()
        file["t"].dims[0].attach_scale(file["lon"])
    refusals = {("lossy", "x / 3"): "may change the values", ("lon", "x[:1]"): "/t refers to /lon"}
    refusals |= {("part", "x / 2"): "a region of /part", ("far", "x + 1"): "is a link into"}
    for (name, program), message in refusals.items():
        assert message in cli.fails("eval", program, f"f.h5:{name}", "-fo", f"f.h5:{name}", "--in-place")
    assert cli("convert", "f.h5:t", "-qo", "copy.h5").err == ""
    cli("eval", "x[:1]", "f.h5:t", "-fo", "f.h5:t")
    with h5py.File("f.h5") as file:
        assert not len(file["lon"].attrs.get("REFERENCE_LIST", []))


def test_an_npz_member_stays_deflated(cli):
    np.savez_compressed("f.npz", x=np.zeros(100))
    cli("eval", "x + 1", "f.npz:x", "-fo", "f.npz:x")
    with zipfile.ZipFile("f.npz") as archive:
        assert archive.getinfo("x.npy").compress_type == zipfile.ZIP_DEFLATED
    assert_same(load("f.npz:x"), np.ones(100))


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array, np.asarray])
@pytest.mark.parametrize("command", [["eval", "x * 2"], ["eval", "x + 2"], ["csr-pack", "-e", "x * 2"]])
def test_a_matrix_keeps_its_attributes_and_compression(cli, layout, command):
    x = np.eye(3, 4)
    anndata.AnnData(layout(x)).write_h5ad("a.h5ad", compression="gzip")
    with h5py.File("a.h5ad", "r+") as file:
        file["X"].attrs["units"] = "counts"
    cli(*command, "a.h5ad", "-fo", "a.h5ad")
    assert_same(sparse.csr_array(anndata.read_h5ad("a.h5ad").X).toarray(), eval(command[-1]))
    with h5py.File("a.h5ad") as file:
        values = file["X"] if isinstance(file["X"], h5py.Dataset) else file["X/data"]
        assert (file["X"].attrs["units"], values.compression) == ("counts", "gzip")


@pytest.mark.parametrize("group", ["matrix", "GRCh38"])
def test_a_10x_file_stays_one(cli, group):
    matrix = sparse.csc_array(np.eye(3, 2))
    with h5py.File("f.h5", "w") as file:
        file.update({f"{group}/{key}": getattr(matrix, key) for key in ("data", "indices", "indptr", "shape")})
        file[f"{group}/barcodes"] = [b"AC-1", b"AG-1"]
    for name in (group, f"{group}/barcodes", f"{group}/indices", f"{group}/new", *["new"] * (group != "matrix")):
        cli.fails("eval", "log1p(x)", "f.h5", "-fo", f"f.h5:/{name}")


PLACES = """X layers layers/a layers/a/b obs obs/new obs/_index obs/kind obs/kind/codes obs/n obs/n/mask obs/new/deep
    obsm/p obsm/p/q obsm/table/a obsm/table/new varm/p obsp/g raw raw/X raw/var/new raw/other uns uns/a uns/a/b/c
    uns/note uns/table/new other""".split()  # noqa: SIM905


@pytest.mark.parametrize("place", sampled(PLACES))
@pytest.mark.parametrize("has_raw", [False, True])
def test_anndata_reads_whatever_is_not_refused(cli, place, has_raw):
    obs = pd.DataFrame({"kind": pd.Categorical(list("aab")), "n": pd.array([1, None, 3], "Int64")}, index=list("abc"))
    data = anndata.AnnData(
        np.ones((3, 2)), obs, obsm={"table": obs[["n"]].assign(a=1)}, uns={"note": "a", "table": obs}
    )
    data.raw = data if has_raw else None
    data.write_h5ad("clean.h5ad")
    for program in ("ones(())", "ones(3)", "ones(2)", "ones((3, 2))", "ones((3, 3))", "ones((3, 2, 2))"):
        Path("a.h5ad").write_bytes(Path("clean.h5ad").read_bytes())
        outcome = cli.run("eval", program, "-fo", f"a.h5ad:/{place}")
        assert "a fault in" not in outcome.err and "cannot handle" not in outcome.err
        if outcome.status:
            assert Path("a.h5ad").read_bytes() == Path("clean.h5ad").read_bytes()
        else:
            read = anndata.read_h5ad("a.h5ad")
            assert read.shape == (3, 2) and list(read.obs_names) == list("abc")


def test_the_usual_places_of_anndata_are_open(cli):
    anndata.AnnData(np.ones((3, 2))).write_h5ad("a.h5ad")
    outputs = ["-o", "s=a.h5ad:/obs/s", "-o", "x=a.h5ad:/layers/l", "-o", "x=a.h5ad:/obsm/m", "-o", "s=a.h5ad:/uns/a/b"]
    cli("eval", "s = sum(x, axis=1)", "a.h5ad", *outputs)
    read = anndata.read_h5ad("a.h5ad")
    assert read.obs["s"].tolist() == read.uns["a"]["b"].tolist() == [2, 2, 2]
    assert read.layers["l"].shape == read.obsm["m"].shape == (3, 2)


def meanwhile(monkeypatch, action):
    """Run `action` once the next command has computed its result."""
    real = Results.run

    def write(*args):
        monkeypatch.setattr(Results, "run", real)
        written = real(*args)
        action()
        return written

    monkeypatch.setattr(Results, "run", write)


@pytest.mark.parametrize("path", ["a.h5", "a.npz", "a.safetensors"])
@pytest.mark.parametrize("other", ["x", "y", "new"])
def test_an_update_fails_only_if_its_own_tensor_changed(cli, monkeypatch, path, other):
    save(path, x=[1], y=[2])
    meanwhile(monkeypatch, lambda: cli("eval", "full(1, 7)", "-fqo", f"{path}:{other}", "--in-place"))
    outcome = cli.run("eval", "x + 10", f"{path}:x", "-fo", f"{path}:x")
    assert outcome.status == (2 if other == "x" else 0) and ("was replaced after" in outcome.err) == (other == "x")
    assert contents(path) == {"x": [11], "y": [2], other: [7]}


@pytest.mark.parametrize("address", ["a.npy", "a.h5:x", "a.h5:x --in-place", "a.npz:x"])
def test_of_racing_updates_none_is_lost(cli, address):
    address, *options = address.split()
    cli("eval", "zeros(1000)", "-o", address)
    statuses = race([["eval", "x + 1", address, "-fqo", address, *options]] * 6)
    assert set(statuses) <= {0, 2} and statuses.count(0) == load(address)[0] > 0


@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_racing_updates_of_different_tensors_all_succeed(cli, options):
    save("a.h5", **{f"d{n}": [n] for n in range(6)})
    assert race([["eval", "x + 1", f"a.h5:d{n}", "-fqo", f"a.h5:d{n}", *options] for n in range(6)]) == [0] * 6
    assert contents("a.h5") == {f"d{n}": [n + 1] for n in range(6)}


@pytest.mark.parametrize("change", [lambda: np.save("a.npy", np.zeros(5)), lambda: os.truncate("a.npy", 1000)])
def test_an_input_that_grows_has_changed(cli, monkeypatch, change):
    np.save("a.npy", np.ones(4))
    meanwhile(monkeypatch, change)
    assert "was changed while" in cli.run("eval", "x", "a.npy", "-o", "b.npy").err


def test_a_change_to_external_storage_is_noticed(cli, monkeypatch):
    with h5py.File("f.h5", "w") as file:
        file.create_dataset("x", data=np.ones(4), external="values.bin")
    meanwhile(monkeypatch, lambda: os.truncate("values.bin", 8))
    assert "values.bin: was cut short" in cli.run("eval", "x", "f.h5", "-o", "b.npy").err
    assert "external file that is cut short" in cli.fails("show", "f.h5")


@pytest.mark.parametrize("has_leases", [True, False])
def test_a_writer_without_a_lock_is_left_alone(cli, monkeypatch, has_leases):
    np.savez("a.npz", x=[1])
    if not has_leases:
        monkeypatch.setattr(system.fcntl, "F_SETLEASE", -1)
    with open("a.npz", "r+b"):
        assert "is open for writing in another program" in cli.fails("eval", "1", "-o", "a.npz:y")
    with open("a.npz", "rb"):
        cli("eval", "1", "-o", "a.npz:y")


def test_a_turn_of_another_machine_is_waited_for_until_it_falls_silent(cli, monkeypatch):
    monkeypatch.setattr(turns, "SILENT_SECONDS", 0.3)
    with monkeypatch.context() as patch:
        patch.setattr(system, "process_space", lambda: "elsewhere")
        patch.setattr(ownership, "owner", ownership.owner.__wrapped__)
        stalled = turns.Turn(os.path.abspath("a.h5")).__enter__()
    started = time.monotonic()
    cli("eval", "1", "-o", "a.h5")
    assert time.monotonic() > started + 0.3 and not leftovers()
    with pytest.raises(Exception, match="was taken over"):
        stalled.require_held()


def test_replace_needs_force_even_for_a_lone_tensor(cli):
    save("a.h5", x=[1.0]), save("n.npz", z=[2])
    assert "--force" in cli.fails("convert", "--all", "n.npz", "-o", "a.h5:/x", "--replace")


def test_a_batch_does_not_mix_whole_containers_with_older_ones(cli):
    save("p.h5", x=[1]), save("q.h5", x=[2]), save("o.h5", **{"p/x": [0], "p/stale": [0], "other": [0]})
    args = "convert", "--all", "--each", "[pq].h5", "-fqo", "o.h5:/{stem}"
    assert "also holds /p/stale;" in cli.fails(*args)
    assert "--merge shares one" in cli.fails(*args, "--replace")
    cli(*args, "--merge")
    assert [load(f"o.h5:{name}").item() for name in ("p/x", "q/x", "p/stale")] == [1, 2, 0]


def test_a_batch_adds_to_an_h5ad(cli):
    anndata.AnnData(np.ones((3, 2))).write("a.h5ad"), np.save("u.npy", np.eye(3)), np.save("v.npy", np.eye(3))
    cli("convert", "--each", "[uv].npy", "-o", "a.h5ad:/obsm/{stem}")
    assert sorted(anndata.read_h5ad("a.h5ad").obsm) == ["u", "v"]


@pytest.mark.parametrize("names", [("g/x", "hard"), ("g/x", "soft/x"), ("g/new", "soft/new")])
def test_two_names_for_one_place_take_no_two_results(cli, names):
    with h5py.File("a.h5", "w") as file:
        file["g/x"] = [1]
        file["hard"], file["soft"] = file["g/x"], h5py.SoftLink("/g")
    outputs = "-o", f"p=a.h5:{names[0]}", "-o", f"q=a.h5:{names[1]}"
    assert "two names for one tensor" in cli.fails("eval", "p = [2]; q = [3]", "-f", *outputs)


def test_another_dtype_keeps_the_fill_large_attributes_and_the_compression(cli):
    hdf5plugin.register()
    with h5py.File("a.h5", "w", libver="latest") as file:
        x = file.create_dataset("x", data=np.zeros((256, 256), "f4"), fillvalue=np.nan, **hdf5plugin.Bitshuffle())
        x.attrs["long"] = np.arange(20_000.0)
    cli("convert", "a.h5", "-fo", "a.h5:x", "--dtype", "float64", "--in-place")
    with h5py.File("a.h5") as file:
        x = file["x"]
        assert (np.isnan(x.fillvalue), len(x.attrs["long"]), x.id.get_storage_size() < 20_000) == (True, 20_000, True)


def test_batches_array_types_and_enums_keep_what_is_theirs(cli):
    with h5py.File("a.h5", "w") as file:
        file["batch"] = np.ones((2, 2, 3))
        file.create_dataset("rows", (4,), ("f8", (3,)))
        file.create_dataset("kinds", data=[0, 1], dtype=h5py.enum_dtype({"off": 0, "on": 1}, "u1"))
        for name in [*file]:
            file[name].attrs["units"] = "m"
    for command, name in (("csr-pack", "batch"), ("csr-unpack", "batch"), ("convert", "rows"), ("convert", "kinds")):
        cli(command, f"a.h5:{name}", "-fo", f"a.h5:{name}", "--compress")
    with h5py.File("a.h5") as file:
        assert [item.attrs["units"] for item in file.values()] == ["m"] * 3
        assert h5py.check_enum_dtype(file["kinds"].dtype) == {"off": 0, "on": 1}


def test_a_sparse_matrix_can_still_be_appended_to(cli):
    anndata.AnnData(sparse.csr_matrix(np.eye(3))).write("a.h5ad")
    with h5py.File("a.h5ad", "a") as file:
        file["X/data"].attrs["units"] = "counts"
    cli("csr-pack", "-e", "x + 1", "a.h5ad", "-fo", "a.h5ad")
    with h5py.File("a.h5ad", "a") as file:
        anndata.io.sparse_dataset(file["X"]).append(sparse.csr_matrix(np.eye(3)))
        assert (file["X/data"].attrs["units"], len(file["X/data"])) == ("counts", 12)


def test_writes_that_would_break_a_neighbour_are_refused(cli):
    with h5py.File("v.h5", "w") as file:
        file["x"], layout = np.arange(4, dtype="i2"), h5py.VirtualLayout((4,), "i2")
        layout[:] = h5py.VirtualSource(".", "x", (4,))
        file.create_virtual_dataset("v", layout)
    for program in ("arange(2)", "arange(4) / 2"):
        assert "/v takes its values from /x" in cli.fails("eval", program, "-fo", "v.h5:x")
    np.savez("r.npz", t=np.zeros(2, [("a", "f8")]))
    assert "t is not a group" in cli.fails("eval", "x + 1", "r.npz:t/a", "-o", "r.npz:t/a")
    table = pd.DataFrame({"a": [1, 2]}, index=["0", "1"])
    anndata.AnnData(np.eye(2), obsm={"df": table}).write("a.h5ad"), save("z.npz", a=[1, 2])
    for group in ("obsm/df", "obs/_index"):
        assert "--replace would" in cli.fails("convert", "--all", "z.npz", "-fo", f"a.h5ad:{group}", "--replace")


@pytest.mark.parametrize(("option", "step"), [("-q", "200"), ("--merge", "100")])
def test_a_whole_model_brings_its_own_metadata(cli, option, step):
    for path, own in (("a.h5", "100"), ("b.h5", "200")):
        with h5py.File(path, "w") as file:
            file["w"], file.attrs["step"] = [1.0], own
    cli("convert", "--all", "a.h5", "-o", "a.safetensors")
    for target in ("a.h5", "a.safetensors"):
        cli("convert", "--all", "b.h5", "-fo", target, option)
    with h5py.File("a.h5") as file, safe_open("a.safetensors", "np") as model:
        assert file.attrs["step"] == model.metadata()["step"] == step


def test_an_update_through_a_link_or_past_a_new_encoding_undoes_no_other(cli, monkeypatch):
    with h5py.File("a.h5", "w") as file, h5py.File("l.h5", "w") as links:
        file["n"], links["n"] = [0.0], h5py.ExternalLink("a.h5", "/n")
        file["n"].attrs["add_offset"] = 5.0
    for source in ("a.h5:n", "l.h5:n"):
        meanwhile(monkeypatch, lambda: cli("eval", "[0.0]", "-fqo", "a.h5:n"))
        assert "was replaced after" in cli.run("eval", "x + 1", source, "-fo", "a.h5:n").err
        assert load("a.h5:n") == 0
