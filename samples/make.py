"""Write the small synthetic files that the demo and the manual's examples use: python samples/make.py"""

import os
from pathlib import Path

import anndata
import h5py
import ml_dtypes
import numpy as np
import xarray
from safetensors.numpy import save_file
from scipy import sparse

os.chdir(Path(__file__).parent)
rng = np.random.default_rng(0)


def classifier(skill):
    logits = rng.standard_normal((200, 10), "float32")
    logits[np.arange(200), labels] += skill
    return logits


labels = rng.integers(0, 10, 200)
np.save("labels.npy", labels)
np.save("logits.npy", classifier(2.5))
np.save("embeddings.npy", (100 * rng.standard_normal((50, 32))).astype("float16"))  # their squares overflow float16
for name in "vwg":
    np.save(f"{name}.npy", rng.standard_normal((16, 8), "float32"))

os.makedirs("runs", exist_ok=True)
for number in range(3):
    with h5py.File(f"runs/epoch{number}.h5", "w") as file:
        file["logits"] = classifier(1 + number)

# A detector: a ring of signal over a dark level, with three pixels that are hot in every frame.
rows, cols = np.ogrid[-24:24, -32:32]
dark = rng.integers(95, 105, (48, 64))
gain = rng.normal(1000, 30, dark.shape)
signal = np.exp(-(((np.hypot(rows, cols) - 15) / 4) ** 2))
frames = dark + gain * signal + rng.normal(0, 8, (8, *dark.shape))
frames[:, [5, 17, 40], [9, 50, 31]] += 3000
with h5py.File("scan.h5", "w") as file:
    file.create_dataset("data", data=frames.astype("uint16"), chunks=(1, 48, 64), compression="gzip", shuffle=True)
    file["data"].attrs["units"] = "counts"
    file["dark"], file["flat"] = dark.astype("uint16"), (dark + gain).astype("uint16")

with h5py.File("counts.h5", "w") as file:
    file.create_dataset("X", data=rng.poisson(0.05, (500, 300)).astype("int32"), compression="gzip")

shapes = {"embed.weight": (64, 16), "head.weight": (10, 16), "head.bias": (10,)}
weights = {name: rng.normal(0, 0.1, shape).astype(ml_dtypes.bfloat16) for name, shape in shapes.items()}
save_file(weights, "model.safetensors")
weights["head.weight"][3, 7] = np.nan
save_file(weights, "diverged.safetensors")

Path("table.csv").write_text(",height,weight\na,1.62,58\nb,1.80,NA\nc,1.75,71\nd,1.68,64\n")

adapter = {"head.A": (2, 16), "head.B": (10, 2)}
save_file({name: rng.normal(0, 0.1, shape).astype("float32") for name, shape in adapter.items()}, "lora.safetensors")

# Three kinds of cell, each with ten genes of its own.
kinds = rng.integers(0, 3, 120)
rates = 0.2 + 3 * (np.arange(60) // 10 == kinds[:, None])
cells = anndata.AnnData(sparse.csr_matrix(rng.poisson(rates).astype("float32")))
cells.obs_names, cells.var_names = [f"cell{n}" for n in range(120)], [f"gene{n}" for n in range(60)]
cells.obs["leiden"], cells.obs["mito"] = np.array(["B", "NK", "T"])[kinds], rng.beta(2, 20, 120)
cells.write_h5ad("cells.h5ad", compression="gzip")

# Three years of monthly sea temperatures, with seasons, a trend and an island.
months, lat, lon = np.arange(36)[:, None, None], np.arange(-75.0, 90, 30), np.arange(0.0, 360, 45)
seasons = np.sin(np.radians(lat))[:, None] * -5 * np.cos(months * np.pi / 6)
sst = 28 * np.cos(np.radians(lat))[:, None] + seasons + 0.01 * months + rng.normal(0, 0.3, (36, 6, 8))
sst[:, 4, 2] = np.nan
axes = {"time": xarray.date_range("2001-01", periods=36, freq="MS"), "lat": lat, "lon": lon}
xarray.DataArray(sst.astype("float32"), axes, name="sst", attrs={"units": "degC"}).to_netcdf("sst.nc")
