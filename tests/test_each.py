"""--each."""

import json
import os
import resource
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import COMMAND, assert_same, load

from tensorcli.formats.hdf5.writer import Hdf5Writer


@pytest.fixture
def runs(cli, rng):
    os.mkdir("runs")
    arrays = {f"r{number:02}": rng.integers(0, 4, (5, 6)).astype("float32") for number in range(20)}
    for stem, array in arrays.items():
        np.save(f"runs/{stem}.npy", array)
    return arrays


def lines(outcome):
    return [json.loads(line, parse_constant=pytest.fail) for line in outcome.out.splitlines()]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("output", ["out/{stem}.npy", "{parent}/{name}.h5", "all.h5:/g/{stem}", "all.npz:{stem}"])
@pytest.mark.parametrize(
    ("command", "oracle"),
    [
        (["sort"], np.sort),
        (["argmin", "--axis", 0], lambda x: x.argmin(0)),
        (["where", "-e", "x > 1"], lambda x: np.argwhere(x > 1)),
        (["eval", "x * 2"], lambda x: x * 2),
        (["convert", "--dtype", "int8"], lambda x: x.astype("int8")),
        (["concat"], lambda x: x),
    ],
)
def test_each_file_gets_its_own_result(cli, runs, command, oracle, output, threads):
    outcome = cli(*command, "--each", "runs/*.npy", "-o", output, "--threads", threads)
    for stem, array in runs.items():
        assert_same(load(output.format(stem=stem, name=f"{stem}.npy", parent="runs")), oracle(array))
    assert outcome.err.count("cpu, ") == 1
    assert not list(Path().rglob(".tensorcli*"))


def test_sparse_results_and_fields_in_other_inputs(cli, runs):
    cli("csr-pack", "--each", "runs/*.npy", "-o", "all.h5:{stem}")
    cli("sort", "--each", "runs/*.npy", "-o", "v/{name}", "--indices", "i/{name}")
    cli("unsort", "--each", "v/*", "--indices", "i/{name}", "-o", "back/{name}")
    cli("eval", "x + y", "--each", "back/*[1:]", "y=all.h5:{stem}[1:]", "-o", "sum/{name}")
    with h5py.File("all.h5") as file:
        assert file["r00"].attrs["encoding-type"] == "csr_matrix"
    for stem, array in runs.items():
        assert_same(load(f"sum/{stem}.npy"), 2 * array[1:])


def test_a_list_takes_a_name_for_every_line(cli, rng):
    for stem in ("a b", "c"):
        np.savez(f"{stem}.npz", logits=[1, 5, len(stem) * 2], other=[0])
    Path("list.txt").write_bytes(b"\xef\xbb\xbfc.npz\r\n\r\na b.npz\r\n")
    assert cli("argmax", "--each", "@list.txt:logits").out == b"c.npz:logits\t1\na b.npz:logits\t2\n"


def test_whole_containers(cli):
    for stem in "ab":
        np.savez(f"{stem}.npz", p=[ord(stem)], q=[2.5])
    for output in ("{stem}.h5", "both.h5:{stem}"):
        cli("convert", "--all", "--each", "*.npz", "-o", output)
        skipped = lines(cli("convert", "--all", "--each", "*.npz", "-o", output, "--skip-existing", "--json"))
        assert skipped == [{"input": f"{stem}.npz", "skipped": True} for stem in "ab"]
    assert (load("b.h5:p"), load("both.h5:a/p"), load("both.h5:b/q")) == (98, 97, 2.5)


@pytest.mark.parametrize("output", ["out/{stem}.npy", "all.h5:/{stem}"])
def test_a_bad_file_is_named_and_the_rest_go_on(cli, runs, output, monkeypatch):
    monkeypatch.delenv("TENSORCLI_TRACEBACK", raising=False)
    Path("runs/r03.npy").write_bytes(Path("runs/r03.npy").read_bytes()[:-5])
    np.save("runs/r07.npy", [300.0])
    outcome = cli.run("convert", "--each", "runs/*.npy", "--dtype", "uint8", "-o", output, "--json")
    reports = lines(outcome)
    assert outcome.status == 2
    assert [report["input"] for report in reports] == [f"runs/{stem}.npy" for stem in runs]
    assert [number for number, report in enumerate(reports) if "error" in report] == [3, 7]
    assert reports[0]["outputs"][0]["address"] == output.format(stem="r00")
    first, second = outcome.err.splitlines()
    assert "runs/r03.npy: is cut short" in first and "runs/r07.npy: uint8 cannot hold 300.0" in second
    assert len(os.listdir("out") if "out" in output else h5py.File("all.h5")) == 18


def test_skip_existing_writes_only_what_is_missing(cli, runs):
    command = "sort", "--each", "runs/*.npy", "-o", "v/{name}", "--indices", "i.h5:{stem}"
    cli(*command)
    os.unlink("v/r01.npy")
    with h5py.File("i.h5", "a") as file:
        del file["r02"]
    np.save("v/r02.npy", ["kept"])
    assert cli.run(*command).err.count("already exists; use --force or --skip-existing") == 20
    reports = lines(cli(*command, "--skip-existing", "--json"))
    assert [number for number, report in enumerate(reports) if not report.get("skipped")] == [1, 2]
    assert_same(load("v/r01.npy"), np.sort(runs["r01"]))
    assert_same(load("i.h5:r02"), runs["r02"].argsort(kind="stable"))
    assert load("v/r02.npy") == ["kept"]


def test_a_shared_container_is_copied_once_and_keeps_the_rest(cli, runs, monkeypatch):
    with h5py.File("all.h5", "w") as file:
        file["old"] = [1]
    copies, merge = [], Hdf5Writer.merge
    monkeypatch.setattr(Hdf5Writer, "merge", lambda *args: copies.append(merge(*args)))
    cli("convert", "--each", "runs/*.npy", "-o", "all.h5:{stem}", "--threads", 1)
    with h5py.File("all.h5") as file:
        assert (len(copies), sorted(file)) == (1, ["old", *runs])


def test_files_may_be_replaced_in_place(cli, runs):
    cli("eval", "float64(x) + 1", "--each", "runs/*.npy", "-o", "{parent}/{name}", "-f")
    assert_same(load("runs/r05.npy"), runs["r05"] + 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["runs/*.npy", "-o", "one.npy"], "runs/r00.npy and runs/r01.npy would share this output"),
        (["runs/*.npy", "-o", "one.h5"], "would share this output"),
        (["runs/*.npy", "-o", "{steam}.npy"], "no field {steam}"),
        (["runs/*.npy", "-o", "-"], "--each writes to files"),
        (["runs/*.h5", "-o", "{stem}.npy"], "runs/*.h5: no file matches"),
        (["runs/r00.npy", "runs/r01.npy", "-o", "{stem}.npy"], "quote the pattern"),
        (["runs/*.npy", "-", "-o", "{stem}.npy"], "cannot read standard input"),
        (["runs/*.npy", "-e", "x +", "-o", "{stem}.npy"], "x +"),
        (["runs/*.npy", "--flat", "--axis", 0, "-o", "{stem}.npy"], "do not go together"),
        (["runs/r0*.npy", "-o", "runs/r01.npy", "-f"], "is the output for runs/r00.npy and also an input"),
    ],
)
def test_refused_before_any_work(cli, runs, arguments, message):
    assert message in cli.fails("sort", "--each", *arguments)


def test_another_input_is_not_overwritten(cli, runs):
    np.save("r00.npy", [1])
    assert "also an input" in cli.fails("eval", "x - m", "--each", "runs/*.npy", "m=r00.npy", "-fo", "{name}")


def test_mistakes_are_reported_once(cli, runs):
    assert "unknown function" in cli.fails("eval", "sqr(x)", "--each", "runs/*.npy", "-o", "{name}")
    assert "needs --each" in cli.fails("sort", "runs/r00.npy", "-o", "{stem}.npy")


def test_the_summary_covers_every_output(cli):
    np.save("a.npy", [1, np.nan, np.inf])
    np.save("b.npy", [-4, np.nan, 0])
    assert cli("eval", "x * 2", "--each", "*.npy", "-o", "o/{name}").err.splitlines()[-2].split()[-4:] == [
        "-8",
        "inf",
        "2",
        "1",
    ]


def test_many_files_share_a_container_with_few_open_at_once(cli, runs, monkeypatch):
    monkeypatch.setattr("tensorcli.api.batch.MOST_OPEN", 3)
    cli("sort", "--each", "runs/*.npy", "-o", "all.h5:{stem}/v", "--indices", "./all.h5:{stem}/i")
    for stem, array in runs.items():
        assert_same(load(f"all.h5:{stem}/v"), np.sort(array))
        assert_same(load(f"all.h5:{stem}/i"), array.argsort(kind="stable"))


def test_a_finished_file_is_let_go(cli, runs):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))

    for command in (["convert", "--each", "runs/*.npy", "-o", "{name}"], ["check", *Path("runs").iterdir()]):
        subprocess.run([*COMMAND, *command, "--threads", "1", "-q"], preexec_fn=few_descriptors, check=True)


def test_a_link_counts_as_an_existing_output(cli, runs):
    with h5py.File("r00.h5", "w") as file:
        file["a"], file["data"] = [1], h5py.SoftLink("/a")
    assert lines(cli("convert", "--each", "runs/r00.*", "-o", "{stem}.h5", "--skip-existing", "--json"))[0]["skipped"]


def test_a_small_file_may_use_the_whole_budget(cli, monkeypatch):
    monkeypatch.setattr("tensorcli.api.batch.SMALL_FILE_BUDGET", 1 << 20)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", (10**7,), "f4", chunks=(10**7,), compression="gzip")
    assert cli("argmax", "--each", "*.h5", "--memory", "1G").out == b"x.h5\t0\n"


@pytest.mark.parametrize(
    "program", ["x - max(x, 0)", "uint8(x * 3)", "x[x > 40]", "sort(x.T, 0) + k", "x + f7 * 0", "x @ x.T"]
)
def test_files_that_share_a_plan_get_their_own_results(cli, rng, program):
    """Enough of them for a task to take several, in two shapes. Each is held to a run by itself."""
    os.mkdir("in"), np.save("k.npy", 5)
    for number in range(48):
        np.save(f"in/f{number}.npy", rng.integers(0, 90, (3, 2 + (number % 5 == 0))))
    outcome = cli.run("eval", program, "in/*.npy", "k.npy", "--each", "-o", "out/{stem}.npy", "--threads", 1, "--json")
    lines = outcome.out.splitlines()
    assert len(lines) == 48, outcome.err
    for number, report in enumerate(map(json.loads, lines[:10])):
        alone = cli.run("eval", program, f"in/f[{number}].npy", "k.npy", "--each", "-fo", "alone.npy", "--json")
        assert ("error" in report) == bool(alone.status) == (not os.path.exists(f"out/f{number}.npy"))
        if not alone.status:
            assert_same(np.load(f"out/f{number}.npy"), np.load("alone.npy"))
            assert report["outputs"][0]["max"] == json.loads(alone.out)["outputs"][0]["max"]
