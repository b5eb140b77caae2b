"""Many small tensors and files."""

from benchmarks.harness import Job, numpy

MODEL = """from safetensors.numpy import save_file
kinds = {{"weight": ({rows}, 1024), "bias": (1024,)}}
shapes = {{f"layers.{{n}}.{{kind}}": shape for n in range({count} // 2) for kind, shape in kinds.items()}}
save_file({{key: draw(shape, "bfloat16") for key, shape in shapes.items()}}, name)"""
FOLDER = """import os
os.mkdir(name)
for n in range({count}):
    if "npy" in name:
        np.save(f"{{name}}/{{n}}.npy", draw({shape}))
    else:
        h5py.File(f"{{name}}/{{n}}.h5", "w").create_dataset("x", data=draw({shape}))"""


def many(options, stack):
    yield Job(
        "info on 1,000 tensors",
        "tensorcli info m.safetensors --json > out.json",
        numpy("from safetensors import safe_open\nsave('out.npy', len(safe_open('m.safetensors', 'np').keys()))"),
        {"m.safetensors": MODEL.format(rows=64, count=1000)},
        answer="len(report['files'][0]['tensors'])",
    )
    count = max(2, int(3000 * options.scale))
    for suffix, imports, read in ("npy", "", "np.load(path)"), ("h5", "import h5py", "h5py.File(path)['x'][()]"):
        loop = f"""import os; os.mkdir('out')
for n in range({count}):
    path = f'{suffix}/{{n}}.{suffix}'; x = {read}; save(f'out/{{n}}.npy', x - x.max(1, keepdims=True))"""
        yield Job(
            f"--each on {count:,} small .{suffix} files",
            f"tensorcli eval 'x - max(x, 1, keepdims=True)' --each '{suffix}/*.{suffix}' -o 'out/{{stem}}.npy'",
            {"a loop": numpy(loop, imports=imports)["NumPy"]},
            {suffix: FOLDER.format(count=count, shape=(256, 100))},
        )
    for count in (max(2, int(files * options.scale)) for files in (10_000, 100_000)):
        yield Job(
            f"stack of {count:,} files",
            "ulimit -n 256; tensorcli eval 'stack(x)' 'npy/*.npy' -o out.npy",
            {
                "NumPy": numpy(f"save('out.npy', np.stack([np.load(f'npy/{{n}}.npy') for n in range({count})]))")[
                    "NumPy"
                ]
            },
            {"npy": FOLDER.format(count=count, shape=(16, 16))},
        )
