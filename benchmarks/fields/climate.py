"""Daily fields in netCDF, beside xarray and CDO."""

import shutil

from benchmarks.harness import python

DAYS = """import xarray as xr
axes = {{"time": ("time", np.arange({days}.0), {{"units": "days since {year}-01-01", "calendar": "noleap"}})}}
axes["lat"] = "lat", np.linspace(-89, 89, {rows}), {{"units": "degrees_north"}}
axes["lon"] = "lon", np.arange({columns}) * 360 / {columns}, {{"units": "degrees_east"}}
xr.Dataset({{"sst": ([*axes], 15 + draw(({days}, {rows}, {columns})))}}, axes).to_netcdf(name)"""
YEARS = range(2001, 2009)
TREND = "t = arange(len(x)) - (len(x) - 1) / 2; average(x * t[:, None, None], 0) / mean(t * t)"


def inputs(scale, draws):
    rows = max(4, int(215 * scale**0.5))
    grid = {"rows": rows, "columns": 2 * rows}
    years = {f"{year}.nc": DAYS.format(year=year, days=365, **grid) for year in YEARS}
    return years | {"sst.nc": DAYS.format(year=YEARS[0], days=365 * len(YEARS), **grid)}


def peers(in_xarray, in_cdo, start="x = xr.open_dataarray('sst.nc')"):
    found = {
        "xarray": python(f"import numpy as np, xarray as xr\n{start}\n({in_xarray}).rename('sst').to_netcdf('out.nc')")
    }
    return found | ({"CDO": f"cdo -s -O -f nc4 {in_cdo} out.nc"} if shutil.which("cdo") else {})


def jobs():
    joined = f"x = xr.concat([xr.open_dataarray(f'{{year}}.nc') for year in {YEARS}], 'time')"
    yield (
        "climatology of eight files",
        """eval 'y = concat(x, "time"); mean(y, "time", by=y.time.month)' '20*.nc' -o out.nc""",
        peers("x.groupby('time.month').mean()", "ymonmean -cat '20*.nc'", joined),
        1e-4,
    )
    weighted = "x.weighted(np.cos(np.radians(x.lat))).mean(('lat', 'lon'))"
    region = "x.sel(lat=slice(-30, 30), lon=slice(100, 290))"
    for name, program, in_xarray, in_cdo in [
        (
            "anomalies",
            'x - mean(x, "time", by=x.time.month)[x.time.month - 1]',
            "x.groupby('time.month') - x.groupby('time.month').mean()",
            "ymonsub sst.nc -ymonmean",
        ),
        ("area-weighted mean", 'average(x, ("lat", "lon"), weights=cos(radians(x.lat)))', weighted, "fldmean"),
        (
            "regional series",
            f'mean({region}, ("lat", "lon"))',
            f"{region}.mean(('lat', 'lon'))",
            "fldmean,weights=FALSE -sellonlatbox,100,290,-30,30",
        ),
        (
            "trend",
            TREND,
            "x.assign_coords(time=np.arange(len(x))).polyfit('time', 1).polyfit_coefficients[0]",
            "regres",
        ),
        ("yearly maxima", 'max(x, "time", by=x.time.year)', "x.groupby('time.year').max()", "yearmax"),
    ]:
        yield name, f"eval '{program}' sst.nc -o out.nc:sst", peers(in_xarray, f"{in_cdo} sst.nc"), 1e-3
