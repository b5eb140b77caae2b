"""A format's libraries load only for a file that needs them."""

import json
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest
from support import assert_same

LIBRARIES = {"h5py", "scipy", "isal", "hdf5plugin", "ml_dtypes", "cupy", "distributed", "matplotlib", "llvmlite"}
SCRIPT = """
import json, sys
from tensorcli.cli.main import run
for command in sys.argv[1:]:
    assert run(command.split()) == 0, command
print(json.dumps(list(sys.modules)))
"""


def loaded_by(*commands, among=LIBRARIES):
    done = subprocess.run([sys.executable, "-c", SCRIPT, *commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return among & set(json.loads(done.stdout.splitlines()[-1]))


def test_help_loads_no_numpy(cli):
    assert not loaded_by("--help", "--version", "sort --help", "completion bash", among={"numpy", "rich"})


def test_npy_commands_load_none(cli):
    np.save("x.npy", np.eye(4, dtype="float32"))
    writing = ["sort", "argmax", "argmin", "where", "convert", "concat x.npy", "eval softmax(x)+mean(x)"]
    reports = ["info", "info --stats", "show", "plot", "check", "diff x.npy"]
    assert not loaded_by(*(f"{start} x.npy -fo out.npy" for start in writing), *(f"{start} x.npy" for start in reports))


def test_tables_for_a_file_or_a_pipe_load_no_rich(cli):
    np.save("x.npy", np.eye(4))
    assert not loaded_by("sort x.npy -o out.npy", "info x.npy", "check x.npy", "diff x.npy x.npy", among={"rich"})


@pytest.mark.parametrize(("name", "needed"), [("gzip", False), ("lzf", False), ("zstd", True), ("virtual", True)])
def test_hdf5plugin_loads_for_its_filters_only(cli, monkeypatch, name, needed):
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)  # importing netCDF4 points it at filters of its own
    values = np.arange(1000) % 7
    with h5py.File("f.h5", "w") as file:
        for own, compression in {"gzip": "gzip", "lzf": "lzf", "zstd": hdf5plugin.Zstd()}.items():
            file.create_dataset(own, data=values, compression=compression)
        layout = h5py.VirtualLayout(values.shape, values.dtype)
        layout[:] = h5py.VirtualSource(file["zstd"])
        file.create_virtual_dataset("virtual", layout)
    assert ("hdf5plugin" in loaded_by(f"convert f.h5:{name} -o out.npy")) == needed
    assert_same(np.load("out.npy"), values)
