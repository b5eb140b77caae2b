"""Checkpoints of bfloat16, beside safetensors with PyTorch or NumPy."""

from importlib.util import find_spec

from benchmarks.harness import python

SAVING = """from safetensors.numpy import save_file
shapes = {{f"layers.{{n}}.{{kind}}": shape for n in range({layers}) for kind, shape in {kinds}.items()}}
save_file({{key: draw(shape, "bfloat16") for key, shape in shapes.items()}}, name)"""
STARTS = {
    "NumPy": "import ml_dtypes, numpy as np\nfrom safetensors.numpy import load_file, save_file\n"
    "wide, narrow, half = (lambda x, to=to: x.astype(to) for to in ('f4', ml_dtypes.bfloat16, 'f2'))\n"
    "median = np.median",
    "PyTorch": "import numpy as np, torch\nfrom safetensors.torch import load_file, save_file\n"
    "wide, narrow, half, median = torch.Tensor.float, torch.Tensor.bfloat16, torch.Tensor.half, torch.median",
}
SHARDING = """import json, os
os.mkdir('out'); names = list(a); parts = [names[at::5] for at in range(5)]
for at, part in enumerate(parts): save_file({k: a[k] for k in part}, f'out/{at}.safetensors')
shards = {k: f'{at}.safetensors' for at, part in enumerate(parts) for k in part}
json.dump({'weight_map': shards}, open('out/m.safetensors.index.json', 'w'))"""


def inputs(scale, draws):
    width = draws.choice([768, 1024, 1280])
    kinds = {"q.weight": (width, width), "up.weight": (3 * width, width), "q.bias": (width,), "norm.weight": (width,)}
    layers = max(1, round(scale * 125e6 / width**2))
    model = SAVING.format(layers=layers, kinds=kinds)
    adapter = SAVING.format(layers=layers, kinds={"q.A": (16, width), "q.B": (width, 16)})
    return {"a.safetensors": model, "b.safetensors": model, "lora.safetensors": adapter}


def scripts(source):
    usable = {label: start for label, start in STARTS.items() if label == "NumPy" or find_spec("torch")}
    return {label: python(f"{start}\na = load_file('a.safetensors')\n{source}") for label, start in usable.items()}


def saving(each, start=""):
    return scripts(f"{start}\nsave_file({{k: {each} for k, x in a.items()}}, 'out.safetensors')")


def jobs():
    second, out = "b = load_file('b.safetensors')", "-o out.safetensors"
    both = "a.safetensors b.safetensors"
    yield "average", f"eval --all '(a + b) / 2' {both} {out}", saving("narrow((wide(x) + b[k]) / 2)", second), 0
    merged = "narrow(wide(x) + 2 * wide(l[k[:-6] + 'B']) @ wide(l[k[:-6] + 'A'])) if k.endswith('q.weight') else x"
    adapters = "'A=lora.safetensors:{1}.q.A' 'B=lora.safetensors:{1}.q.B'"
    yield (
        "merge a LoRA",
        f"eval --all 'x + 2 * B @ A' a.safetensors --apply '*.q.weight' {adapters} {out}",
        saving(merged, "l = load_file('lora.safetensors')"),
        1e-2,
    )
    yield "cast", f"convert --all a.safetensors --dtype float16 {out}", saving("half(x)"), 0
    yield (
        "prune",
        f"eval --all 'x * (abs(x) > median(abs(x)))' a.safetensors {out}",
        saving("pruned(wide(x))", "def pruned(x): size = abs(x); return narrow(x * (size > median(size)))"),
        0,
    )
    yield "shard", "convert --all a.safetensors --shard-size 200M -o out/m.safetensors.index.json", scripts(SHARDING), 0
    yield (
        "where two differ",
        f"diff {both} --json > out.json || test $? = 1",
        scripts(f"{second}\nnp.save('out.npy', sorted(float(abs(wide(a[k]) - wide(b[k])).max()) for k in a))"),
        1e-6,
        "sorted(it['absolute']['error'] for it in report['tensors'])",
    )
