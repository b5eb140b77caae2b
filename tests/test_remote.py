"""Inputs and outputs on servers, all of them on loopback."""

import gzip
import itertools
import os
import re
import shutil
from datetime import timedelta
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import tifffile
import zarr
from safetensors.numpy import save_file
from scipy import io, sparse
from support import assert_same, npy_bytes

import tensorcli as tc
from benchmarks import servers
from benchmarks.servers import Reply, Request
from tensorcli.formats.remote import services, upload

X = np.random.default_rng(0).integers(0, 1000, (400, 500)).astype("f4")
NUMBERS = itertools.count()


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    pauses = {"init_backoff": timedelta(milliseconds=1), "max_backoff": timedelta(milliseconds=3), "base": 2}
    monkeypatch.setitem(services.RETRYING, "backoff", pauses)


@pytest.fixture
def site(cli):
    with servers.Server(servers.files_in(os.getcwd())) as server:
        yield server


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    if not (program := shutil.which("weed")):
        pytest.skip("SeaweedFS's weed is not on the PATH; conda-forge has it")
    with servers.seaweed(program, tmp_path_factory.mktemp("weed")) as port:
        yield port


class Bucket:
    """A folder of the test's own. The command reaches it through a proxy, and the test directly."""

    def __init__(self, proxy):
        self.proxy, self.direct, self.folder = proxy, proxy.answer, f"t{next(NUMBERS)}"
        self.url = f"s3://bucket/{self.folder}"

    def ask(self, method, path, body=b""):
        return self.direct(Request(method, f"/bucket{path}", {}, body)).body

    def __setitem__(self, key, data):
        self.ask("PUT", f"/{self.folder}/{key}", data)

    def __getitem__(self, key):
        return self.ask("GET", f"/{self.folder}/{key}")

    def objects(self):
        listed = self.ask("GET", f"?list-type=2&prefix={self.folder}/").decode()
        return sorted(re.findall(f"<Key>{self.folder}/(.*?[^/])</Key>", listed))

    def has_parts(self):
        return self.folder.encode() + b"/" in self.ask("GET", "?uploads")

    def download(self):
        for key in self.objects():
            (path := Path("fetched", key)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self[key])


@pytest.fixture
def bucket(cli, seaweed, monkeypatch):
    with servers.Server(servers.passed_to(seaweed)) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield Bucket(proxy)


def hdf5(path, userblock_size=0, **storage):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("x", data=X, **storage)


def netcdf(path):
    with io.netcdf_file(path, "w") as file:
        file.createDimension("a", X.shape[0]), file.createDimension("b", X.shape[1])
        file.createVariable("x", "f4", ("a", "b"))[:] = X


WRITERS = {
    "x.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, X.copy("F")),
    "with space%.npy": lambda path: np.save(path, X),
    "x.npy.gz": lambda path: Path(path).write_bytes(gzip.compress(npy_bytes(X), 1)),
    "x.npz": lambda path: np.savez(path, X),
    "deflated.npz": lambda path: np.savez_compressed(path, X),
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.csr_array(X), compressed=False),
    "x.h5": hdf5,
    "gzip.h5": lambda path: hdf5(path, 512, chunks=(50, 120), compression=1),
    "lz4.h5": lambda path: hdf5(path, chunks=(50, 120), **hdf5plugin.LZ4()),
    "x.nc": netcdf,
    "x.mat": lambda path: io.savemat(path, {"x": X}),
    "x.safetensors": lambda path: save_file({"x": X}, path),
    "x.csv": lambda path: np.savetxt(path, X, "%d", ","),
    "x.tif": lambda path: tifffile.imwrite(path, X, compression="lzw", tile=(64, 64)),
    "x.zarr": lambda path: zarr.create_array(path, data=X, chunks=(150, 200)),
    "shards.zarr": lambda path: zarr.create_array(path, data=X, chunks=(50, 100), shards=(200, 300)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_is_read_over_http(cli, site, name):
    hdf5plugin.register()
    WRITERS[name](name)
    url = f"{site.url}/{name.replace('%', '%25').replace(' ', '%20')}"
    np.testing.assert_array_equal(cli.result("convert", url), X)
    np.testing.assert_array_equal(
        cli.result("convert", f"{url}[300:20:-7, 5::90]", "--memory", "1M"), X[300:20:-7, 5::90]
    )


@pytest.mark.parametrize("name", ["x.npy", "x.h5", "gzip.h5", "x.safetensors", "x.nc"])
def test_ten_rows_take_few_requests(cli, site, name):
    WRITERS[name](name)
    assert_same(cli.result("convert", f"{site.url}/{name}[310:320]"), X[310:320])
    assert len(site.requests) <= 5 and all("range" in it.headers for it in site.requests)


def test_a_model_in_shards_and_a_group_with_a_list(cli, site):
    save_file({"a": X, "b": X + 1}, "whole.safetensors")
    cli("convert", "--all", "whole.safetensors", "-o", "m/model.safetensors.index.json", "--shard-size", "1M")
    assert_same(cli.result("convert", f"{site.url}/m/model.safetensors.index.json:b"), X + 1)
    zarr.create_group("g.zarr", zarr_format=2).create_array("in/x", data=X)
    assert "name one" in cli.fails("info", f"{site.url}/g.zarr")
    assert_same(cli.result("convert", f"{site.url}/g.zarr/in/x"), X)
    zarr.consolidate_metadata("g.zarr")
    assert_same(cli.result("convert", f"{site.url}/g.zarr"), X)


def test_a_remote_file_cannot_name_a_local_one(cli, site):
    Path("private").write_bytes(bytes(range(8)))
    hdf5("other.h5")
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("raw", (8,), "u1", external=[(os.path.abspath("private"), 0, 8)])
        file["link"] = h5py.ExternalLink(os.path.abspath("other.h5"), "x")
    for name in ("raw", "link"):
        assert re.search("other files|does not exist", cli.fails("show", f"{site.url}/x.h5:/{name}"))


def test_a_server_without_ranges(cli, site):
    np.save("x.npy", X)
    usual = site.answer
    site.answer = lambda request: usual(request._replace(headers={}))
    assert_same(cli.result("convert", f"{site.url}/x.npy[300:]"), X[300:])


def cut(reply, length):
    path, offset, size = reply.body
    return reply._replace(body=(path, offset, size // 2), headers=reply.headers | {"content-length": length(size)})


TROUBLES = {
    "busy": lambda reply: Reply(503, {}),
    "dropped": lambda reply: None,
    "broken off": lambda reply: cut(reply, lambda size: size),
    "short": lambda reply: cut(reply, lambda size: size // 2),
    "whole": lambda reply: Reply(200, {}, (reply.body[0], 0, os.path.getsize(reply.body[0]))),
    "elsewhere": lambda reply: reply._replace(headers=reply.headers | {"content-range": "bytes 1-9/800128"}),
    "changed": lambda reply: reply._replace(headers=reply.headers | {"etag": '"other"'}),
    "gone": lambda reply: Reply(404, {}),
}


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("lasts", [False, True])
def test_trouble_never_gives_wrong_values(cli, site, trouble, lasts):
    np.save("x.npy", X)
    usual = site.answer
    is_troubled = lambda: len(site.requests) == 2 or (lasts and len(site.requests) > 2)  # noqa: E731
    site.answer = lambda request: TROUBLES[trouble](usual(request)) if is_troubled() else usual(request)
    if trouble in ("busy", "dropped", "broken off") and not lasts:
        assert_same(cli.result("convert", f"{site.url}/x.npy"), X)
    else:
        message = cli.fails("convert", f"{site.url}/x.npy", "-o", "y.npy")
        assert {"busy": "503", "changed": "was changed", "whole": "was changed", "gone": "was changed"}.get(
            trouble, "x.npy: the"
        ) in message


def test_a_chunk_that_is_forbidden_is_not_absent(cli, site):
    WRITERS["x.zarr"]("x.zarr")
    usual = site.answer
    site.answer = lambda request: Reply(403, {}) if request.path.endswith("/1/1") else usual(request)
    assert "access is denied" in cli.fails("eval", "sum(x)", f"{site.url}/x.zarr")


def test_secrets_reach_the_server_and_no_message(cli, site, monkeypatch):
    hdf5("x.h5")
    monkeypatch.setenv("TENSORCLI_TRACEBACK", "1")
    url = site.url.replace("://", "://me:hush@") + "/x.h5"
    Path("list").write_text(f"{url}?sig=hush\n")
    commands = [
        ["eval", "a + 1", f"a={url}?sig=hush&until=00:00Z:/x[:2]", "-fo", "y.npy"],
        ["info", f"{url}:/x?sig=hush", "--json"],
        ["eval", "sum(x)", "@list", "--each", "--json"],
        ["sort", f"{url}?sig=hush", "--explain", "-o", "z.npy"],
    ]
    shown = [cli(*command) for command in commands]
    assert_same(np.load("y.npy"), X[:2] + 1)
    assert_same(np.asarray(tc.open(f"{url}?sig=hush")[0]), X[0])
    assert all("sig=hush" in it.path and it.headers["authorization"] == "Basic bWU6aHVzaA==" for it in site.requests)
    for status in (403, 404, 500):
        site.answer = lambda request, status=status: Reply(status, {}, request.path.encode())
        shown += [cli.run(*command) for command in commands]
    shown += [cli.run("diff", *[f"{url}?sig=hush"] * 3), cli.run("show", "s3://key:hush/x@bucket/x.npy")]
    assert "hush" not in str(shown)


def test_google_storage(cli, site, monkeypatch):
    """Only that the requests are its XML API's, with the token and the conditions."""
    monkeypatch.setenv("GOOGLE_BASE_URL", site.url)
    os.mkdir("bucket"), np.save("bucket/x.npy", X)
    usual, sent = site.answer, []
    site.answer = lambda it: sent.append(it) or Reply(200, {"etag": "1"}) if it.method == "PUT" else usual(it)
    cli("eval", "x + 1", "gs://bucket/x.npy", "-o", "gs://bucket/y.npy")
    assert [(it.body, it.headers["x-goog-if-generation-match"]) for it in sent] == [(npy_bytes(X + 1), "0")]
    assert {it.headers["authorization"] for it in site.requests} == {f"Bearer {servers.SECRET}"}


def test_keys_from_a_profile_and_wrong_ones(cli, bucket, monkeypatch):
    bucket["x.npy"] = npy_bytes(X)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    assert "access is denied" in (message := cli.fails("show", f"{bucket.url}/x.npy")) and "hush" not in message
    Path("keys").write_text(f"[lab]\naws_access_key_id = {servers.KEY}\naws_secret_access_key = {servers.SECRET}\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "keys"), monkeypatch.setenv("AWS_PROFILE", "lab")
    cli("show", f"{bucket.url}/x.npy")
    assert servers.KEY in bucket.proxy.requests[-1].headers["authorization"]


def test_objects_are_replaced_and_added_to_as_files_are(cli, bucket):
    np.save("x.npy", X)
    cli("convert", "x.npy", "-o", f"{bucket.url}/x.npy")
    assert "use --force" in cli.fails("eval", "1", "-o", f"{bucket.url}/x.npy")
    cli("eval", "x + 1", f"{bucket.url}/x.npy", "-fo", f"{bucket.url}/x.npy")
    assert bucket["x.npy"] == npy_bytes(X + 1)
    for name in "ab":
        cli("convert", "x.npy", "-o", f"{bucket.url}/all.h5:/{name}")
    assert "already holds /b" in cli.fails("eval", "1", "-o", f"{bucket.url}/all.h5:/b")
    cli(
        "convert",
        "--all",
        f"{bucket.url}/all.h5",
        "-o",
        f"{bucket.url}/m/model.safetensors.index.json",
        "--shard-size",
        "1M",
    )
    assert_same(cli.result("convert", f"{bucket.url}/m:b"), X)
    bucket.download()
    with h5py.File("fetched/all.h5") as file:
        assert [*file] == ["a", "b"]


def test_patterns_follow_pages(cli, bucket):
    for number in range(12):
        bucket[f"in/f{number}.npy"] = npy_bytes(np.array([number]))
    bucket["in/deeper/f0.npy"] = bucket["inner.npy"] = b"neither"
    # A signature covers the query, so these go on without one.
    small = lambda it: bucket.direct(it._replace(path=f"{it.path}&max-keys=5", headers={}))  # noqa: E731
    bucket.proxy.answer = lambda it: small(it) if "list-type" in it.path else bucket.direct(it)
    assert cli.result("eval", "concat(x)", f"{bucket.url}/in/f*.npy").tolist() == [*range(12)]
    assert sum("continuation-token" in it.path for it in bucket.proxy.requests) >= 2
    assert len(cli.json("info", f"{bucket.url}/in/f1*.npy")["files"]) == 3
    command = "eval", "x * 2", f"{bucket.url}/in/f1?.npy", "--each", "-o", f"{bucket.url}/out/{{stem}}.npy"
    cli(*command), cli(*command, "--skip-existing")
    assert bucket["out/f11.npy"] == npy_bytes(np.array([22]))


LARGE = ["eval", "arange(1600000)"]  # three parts


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(upload, "PART_BYTES", 5 << 20)


@pytest.mark.parametrize("failing", [None, "partNumber=1&", "partNumber=3&", "?uploadId"])
def test_a_failed_upload_keeps_the_old_object_and_leaves_no_parts(cli, bucket, small_parts, failing):
    bucket["x.npy"] = b"old"
    fails = lambda it: failing and failing in it.path and it.method != "DELETE"  # noqa: E731
    seen = []
    bucket.proxy.answer = lambda it: (
        seen.append(bucket.has_parts()) or (Reply(400, {}) if fails(it) else bucket.direct(it))
    )
    (cli.fails if failing else cli)(*LARGE, "-fo", f"{bucket.url}/x.npy")
    assert bucket["x.npy"] == (b"old" if failing else npy_bytes(np.arange(1600000)))
    assert any(seen) and not bucket.has_parts()


@pytest.mark.parametrize("command", [LARGE, ["eval", "1"]])
@pytest.mark.parametrize("was_there", [False, True])
def test_what_another_wrote_meanwhile_stays(cli, bucket, small_parts, command, was_there):
    def answer(request):
        if request.method in ("PUT", "POST"):
            bucket["x.npy"] = b"theirs"
        return bucket.direct(request)

    if was_there:
        bucket["x.npy"] = b"old"
    bucket.proxy.answer = answer
    assert "by another command" in cli.fails(*command, "-o", f"{bucket.url}/x.npy", *["-f"] * was_there)
    assert bucket["x.npy"] == b"theirs" and not bucket.has_parts()


def test_a_store_appears_whole_or_not_at_all(cli, bucket):
    np.save("x.npy", X)
    command = "convert", "x.npy", "--chunks", "200,250", "-o", f"{bucket.url}/x.zarr:/x"
    for failing in ("x/c/1/1", "x/zarr.json", "x.zarr/zarr.json"):
        fails = lambda it, failing=failing: it.method == "PUT" and it.path.endswith(failing)  # noqa: E731
        bucket.proxy.answer = lambda it, fails=fails: Reply(400, {}) if fails(it) else bucket.direct(it)
        cli.fails(*command)
        assert not bucket.objects()
    bucket.proxy.answer = bucket.direct
    bucket[f"x.zarr/{upload.CLAIM}"] = b"of a killed command"
    assert "--force takes over" in cli.fails(*command)
    cli(*command, "-f")
    assert [it.path for it in bucket.proxy.requests if it.method == "PUT"][-1].endswith("x.zarr/zarr.json")
    assert "write to a new name" in cli.fails(*command, "-f")
    assert_same(cli.result("convert", f"{bucket.url}/x.zarr"), X)
    bucket.download()
    assert_same(zarr.open("fetched/x.zarr")["x"][...], X)
