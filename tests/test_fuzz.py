"""The parsers that are written here, on damaged files: a result or one clean error, and never a crash."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
from scipy import io, sparse
from support import pick
from test_damaged_inputs import mutated

X = np.arange(6.0).reshape(2, 3)
VARIABLES = {"x": X, "z": X + 1j, "s": sparse.csc_array(X), "t": "text"}
NESTED = {"run": {"y": X > 2, "c": np.array([X, "a"], object)}}


def netcdf(format):
    with netCDF4.Dataset("f.nc", "w", format=format) as file:
        file.title = "t"
        file.createDimension("t", None), file.createDimension("i", 3)
        file.createVariable("x", "i2", ("t", "i"), fill_value=-1).setncatts({"scale_factor": 0.5, "valid_max": 9})
        file.createVariable("y", "f4", "t"), file.createVariable("c", "f8", "i")
        file["x"][:] = X
    return "f.nc"


def written(path, text):
    Path(path).write_text(text)
    return path


FILES = {
    "netCDF classic": lambda: netcdf("NETCDF3_CLASSIC"),
    "netCDF CDF-5": lambda: netcdf("NETCDF3_64BIT_DATA"),
    "MATLAB 4": lambda: io.savemat("f.mat", VARIABLES, format="4") or "f.mat",
    "MATLAB 5": lambda: io.savemat("f.mat", VARIABLES | NESTED) or "f.mat",
    "MATLAB 7": lambda: io.savemat("f.mat", VARIABLES | NESTED, do_compression=True) or "f.mat",
    "sparse Matrix Market": lambda: io.mmwrite("f.mtx", sparse.coo_array(X @ X.T), symmetry="symmetric") or "f.mtx",
    "dense Matrix Market": lambda: io.mmwrite("f.mtx", X @ X.T, symmetry="symmetric") or "f.mtx",
    "table": lambda: written("f.csv", '# c\n,x,y,note\na,1.5,NA,"b, c"\n#2,,4,\n,,,\nc,5,6e3,ok\nTotal,6,7,\n'),
    "plain table": lambda: written("f.txt", "a b\n1 2 3\n2 -5 6\n3 7 8\n"),
}


def retyped(rng, data):
    place, marks = rng.integers(len(data)), [*'\n\r\t ,;"#%-.e019', "NA", "1e400", "9" * 20, "é", ""]
    return data[:place] + pick(rng, marks).encode() + data[place + rng.integers(3) :]


@pytest.mark.seeds(2)
@pytest.mark.parametrize("kind", FILES)
def test_damage_gives_a_result_or_a_clean_error(cli, rng, kind):
    path = FILES[kind]()
    whole = Path(path).read_bytes()
    cli("check", path, "-e", "x[..., :9] != -7 or isnan(x[..., :9])")
    for turn in range(60):
        if not turn % 10:
            data = whole[: rng.integers(len(whole))]
        else:
            data = retyped(rng, retyped(rng, whole)) if whole.isascii() and turn % 4 else mutated(rng, whole)
        Path(path).write_bytes(data)
        outcome = cli.run("check", path, "-e", "sum(x[..., :9][:9])")
        assert outcome.status in (0, 1, 2) and "a fault in" not in outcome.err, (data, outcome.err)
        assert "out of memory" not in outcome.err, data
