"""Zarr, TIFF and files on a server, beside zarr-python, tensorstore and tifffile."""

from benchmarks import servers
from benchmarks.harness import Job, numpy

STORE = "import zarr; zarr.create_array(name, data=frames({shape}), chunks=(4, 512, 512))"
TIFF = "import tifffile; tifffile.imwrite(name, frames({}), compression={!r}, photometric='minisblack')"
TENSORSTORE = """x = tensorstore.open(dict(driver='zarr3', kvstore=dict(driver='file', path='frames.zarr'))).result()
save('out.npy', x.read().result().max(0))"""
ZSTD = "zarr.codecs.ZstdCodec(level=1)"


def stores(options, stack):
    count = max(8, int(2049 * options.scale))
    shape = count, 512, 512
    inputs = {
        "frames.zarr": STORE.format(shape=shape),
        "frames.npy": f"np.save(name, frames({shape}))",
        "frames.tif": TIFF.format(shape, "zlib"),
        "lzw.tif": TIFF.format(shape, "lzw"),
    }

    def add(name, command, peers):
        return Job(name, f"tensorcli {command}", peers, {it: inputs[it] for it in inputs if it in command})

    in_zarr = numpy("save('out.npy', zarr.open('frames.zarr')[...].max(0))", "zarr-python", "import zarr")
    for peers in (in_zarr, numpy(TENSORSTORE, "tensorstore", "import tensorstore")):
        yield add(
            f"maximum over a zstd Zarr, beside {next(iter(peers))}", "eval 'max(x, 0)' frames.zarr -o out.npy", peers
        )
    write = "zarr.create_array('out.zarr', data={}, chunks={}, compressors=" + ZSTD + ")"
    yield add(
        "writing a zstd Zarr",
        "convert frames.npy -o out.zarr --chunks 4,512,512",
        numpy(write.format("load('frames.npy')", (4, 512, 512)), "zarr-python", "import zarr"),
    )
    yield add(
        "frames to time series, ten times --memory",
        f"convert frames.zarr -o out.zarr --chunks -1,16,16 --memory {max(1, count // 20)}M",
        numpy(write.format("zarr.open('frames.zarr')[...]", (count, 16, 16)), "zarr-python", "import zarr"),
    )
    for name, file in (("deflated", "frames.tif"), ("LZW", "lzw.tif")):
        source = f"save('out.npy', tifffile.imread('{file}', maxworkers=os.cpu_count()).max(0))"
        yield add(
            f"maximum over a TIFF stack, {name}",
            f"eval 'max(x, 0)' {file} -o out.npy",
            numpy(source, "tifffile", "import os, tifffile"),
        )
    folder = servers.files_in(options.folder / "runs")
    near, far = (stack.enter_context(servers.Server(it)).url for it in (folder, servers.delayed(folder, 0.03)))
    for file in ("frames.npy", "frames.zarr"):
        command = f"eval 'max(x, 0)' {{}}/$(basename $PWD)/{file} -o out.npy"
        yield add(
            f"{file} over HTTP, 30 ms away", command.format(far), {"undelayed": f"tensorcli {command.format(near)}"}
        )
