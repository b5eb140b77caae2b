"""Jobs on labelled files, beside xarray, CDO and anndata."""

import shutil

from benchmarks.harness import Job, python

YEAR = """import xarray as xr
axes = {{"time": ("time", np.arange(365.0), {{"units": "days since {year}-01-01", "calendar": "noleap"}})}}
axes["lat"] = "lat", np.linspace(-89, 89, {rows}), {{"units": "degrees_north"}}
axes["lon"] = "lon", np.arange(420) * 0.85, {{"units": "degrees_east"}}
xr.Dataset({{"sst": ([*axes], draw((365, {rows}, 420)))}}, axes).to_netcdf(name)"""
CELLS = """import anndata, pandas as pd
from scipy import sparse
part = sparse.csr_matrix(np.abs(draw(({rows}, 2000), density=0.06)))
obs = pd.DataFrame({{"leiden": pd.Categorical(rng.integers(0, 30, 50 * {rows}).astype(str))}})
obs["mito"], obs.index = rng.random(len(obs)), [f"cell{{n}}" for n in range(len(obs))]
anndata.AnnData(sparse.vstack([part] * 50), obs).write_h5ad(name)"""
CLIMATOLOGY = """import xarray as xr
x = xr.concat([xr.open_dataarray(f'{year}.nc') for year in range(2001, 2009)], 'time')
x.groupby('time.month').mean().to_netcdf('out.nc')"""
READ_CELLS = "import anndata, numpy as np\nfrom scipy import sparse\na = anndata.read_h5ad('cells.h5ad')\n"
NORMALISE = """a = a[a.obs.mito.values < 0.8].copy()
a.X.data *= np.repeat(1e4 / np.asarray(a.X.sum(1)).ravel(), np.diff(a.X.indptr))
np.log1p(a.X.data, out=a.X.data)
a.write_h5ad('out.h5ad')"""
CLUSTERS = """codes = a.obs.leiden.cat.codes.values
members = sparse.csr_matrix((np.ones(len(codes), 'f4'), (codes, np.arange(len(codes)))))
np.save('out.npy', (members @ a.X).toarray() / np.bincount(codes)[:, None])"""


def names(options, stack):
    years = {f"{year}.nc": YEAR.format(year=year, rows=max(2, int(211 * options.scale))) for year in range(2001, 2009)}
    cdo = {"CDO": f"cdo -s -f nc4 ymonmean -cat '{' '.join(years)}' out.nc"} if shutil.which("cdo") else {}
    for peers in filter(None, [{"xarray": python(CLIMATOLOGY)}, cdo]):
        yield Job(
            f"monthly climatology of eight files, beside {next(iter(peers))}",
            """tensorcli eval 'y = concat(x, "time"); mean(y, "time", by=y.time.month)' '20*.nc' -o out.nc""",
            peers,
            years,
            tolerance=1e-4,
        )
    cells = {"cells.h5ad": CELLS.format(rows=max(1, int(20_001 * options.scale)))}
    yield Job(
        "filter, normalise and log1p of an .h5ad",
        """tensorcli eval 'y = x[x.obs.mito < 0.8]; log1p(y * (1e4 / sum(y, "var")))' cells.h5ad -o out.h5ad""",
        {"anndata": python(READ_CELLS + NORMALISE)},
        cells,
        tolerance=1e-4,
    )
    yield Job(
        "means by cluster of a million cells",
        """tensorcli eval 'mean(x, "obs", by=x.obs.leiden)' cells.h5ad -o out.npy""",
        {"anndata": python(READ_CELLS + CLUSTERS)},
        cells,
        tolerance=1e-3,
    )
