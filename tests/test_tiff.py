"""tifffile writes what is read here, and reads what is written."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import assert_same, pick, random_limits, random_tensor

DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int64", "float16", "float32", "float64", "complex64"]
STACK = np.arange(2 * 3 * 40 * 50, dtype="u2").reshape(2, 3, 40, 50)


def random_images(rng):
    shape = [pick(rng, [1, 2, 5]) for _ in range(rng.integers(3))] + [pick(rng, [1, 7, 20, 35]) for _ in range(2)]
    return random_tensor(rng, tuple(shape), pick(rng, DTYPES))


@pytest.mark.seeds(200)
def test_what_tifffile_writes(cli, rng):
    x, options = random_images(rng), {"photometric": "minisblack"}
    if rng.random() < 0.3:
        planar = pick(rng, ["contig", "separate"])
        x, options = np.stack([x] * 3, -1 if planar == "contig" else -3), {"photometric": "rgb", "planarconfig": planar}
    options |= pick(rng, [{}, {"rowsperstrip": 3}, {"tile": (16, 32)}]) | pick(rng, [{}, {"metadata": None}])
    if compression := pick(rng, [None, "lzw", "zlib", "zstd", "packbits"]):
        options |= {"compression": compression, "predictor": x.dtype.name in ("uint16", "float32")}
    tifffile.imwrite("x.tif", x, bigtiff=rng.random() < 0.3, byteorder=pick(rng, "<>"), **options)
    expected = tifffile.imread("x.tif")
    assert_same(cli.result("convert", "x.tif", *random_limits(rng)), expected)
    assert_same(cli.result("convert", "x.tif[..., ::-3]"), expected[..., ::-3])


@pytest.mark.seeds(60)
def test_tifffile_reads_what_is_written(cli, rng):
    x = random_images(rng)
    np.save("x.npy", x := np.stack([x] * 3, -1) if rng.random() < 0.3 else x)
    cli("convert", "x.npy", "-o", "x.tif", *pick(rng, [[], ["--compress"]]), "--memory", pick(rng, ["64K", "1G"]))
    assert_same(tifffile.imread("x.tif"), x)
    assert_same(cli.result("convert", "-", stdin=Path("x.tif").read_bytes()), x)


@pytest.mark.parametrize(
    "dialect", [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True, "compression": "lzw"}]
)
@pytest.mark.parametrize("output", ["y.tif", "y.ome.tif"])
def test_stacks_keep_their_axes(cli, dialect, output):
    tifffile.imwrite("x.tif", STACK, metadata={"axes": "TZYX"}, photometric="minisblack", **dialect)
    cli("eval", "max(x, 'z')", "x.tif", "-o", output)
    with tifffile.TiffFile(output) as file:
        assert_same(file.asarray(), STACK.max(1))
        assert (file.series[0].axes, file.series[0].kind) == ("TYX", "ome" if "ome" in output else "imagej")


def test_series_levels_jpeg_bits_and_no_data(cli):
    with tifffile.TiffWriter("x.tif", ome=True) as file:
        file.write(STACK[0, 0], subifds=1, tile=(16, 16))
        file.write(STACK[0, 0, ::2, ::2], subfiletype=1, tile=(16, 16))
    assert_same(cli.result("convert", "x.tif"), STACK[0, 0])
    assert_same(cli.result("convert", "x.tif:0/level1"), STACK[0, 0, ::2, ::2])
    for x, options in ((STACK[0].T.astype("u1"), {"compression": "jpeg"}), (STACK[0, 0] % 3 == 0, {})):
        tifffile.imwrite("x.tif", x, **options)
        assert_same(cli.result("convert", "x.tif"), tifffile.imread("x.tif"))
    tifffile.imwrite("x.tif", np.array([[1, -9999], [3, 5]], "i2"), extratags=[(42113, "s", 0, "-9999", True)])
    assert float(cli("eval", "mean(x)", "x.tif").out) == 3


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}, {"compression": "lzw", "metadata": None}])
def test_a_file_that_is_cut_short_loses_no_page_silently(cli, options):
    tifffile.imwrite("whole.tif", STACK, photometric="minisblack", **options)
    data = Path("whole.tif").read_bytes()
    for length in (4, 8, 100, len(data) // 2, len(data) * 9 // 10):
        Path("x.tif").write_bytes(data[:length])
        assert "cut short" in cli.fails("eval", "sum(x)", "x.tif")


@pytest.mark.parametrize("packing", [[], ["--compress"]])
def test_ome_never_gets_other_names_for_the_axes(cli, packing):
    tifffile.imwrite("x.tif", STACK, metadata={"axes": "ZCYX"}, imagej=True)
    for program, axes, expected in [
        ("transpose(x, (1, 0, 2, 3))", "CZYX", STACK.swapaxes(0, 1)),
        ("x[:, 0, :, :4]", "ZYX", STACK[:, 0, :, :4]),
    ]:
        cli("eval", program, "x.tif", "-fo", "y.ome.tif", *packing)
        with tifffile.TiffFile("y.ome.tif") as file:
            assert file.series[0].axes == axes
            assert_same(file.asarray(), expected)
    assert "no room for the axes" in cli.fails("convert", "x.tif[:, :, 0]", "-o", "z.ome.tif", *packing)
    Path("cut.tif").write_bytes(Path("y.ome.tif").read_bytes()[:-30])
    assert "cut short" in cli.fails("show", "cut.tif")
    tifffile.imwrite("planes.tif", STACK[0].astype("u1"), photometric="rgb", planarconfig="separate", ome=True)
    cli("convert", "planes.tif", "-o", "copy.tif", *packing)
    with tifffile.TiffFile("copy.tif") as file:
        assert_same(file.pages[0].asarray(), STACK[0].astype("u1"))
