"""Files that other programs wrote get a result or one clear refusal from every command."""

import json
from math import prod

import pytest
from support import SHARED, sampled

CORPUS = SHARED / "corpus"
FILES = sorted(path for path in CORPUS.glob("*/*") if path.is_file())
pytestmark = pytest.mark.skipif(not FILES, reason="there is no corpus beside the checkout")

# A few small files stand for billions of elements or thousands of tensors. A part of each has to do.
MOST_ELEMENTS, MOST_TENSORS = 1 << 22, 200
OF_FILES = [
    "info {}",
    "info --stats {}",
    "check {}",
    "diff {} {}",
    "convert --all {} -fqo all.h5",
]
OF_TENSORS = [
    "show {}",
    "plot {}",
    "sort {} -fqo out.npy",
    "unsort {} --indices {} -fqo out.npy",
    "argmax {} -fqo out.npy",
    "argmin {} --axis 0 -fqo out.npy",
    "where {} -fqo out.npy",
    "eval mean(x*2) {} -fqo out.npy",
    "concat {} {} -fqo out.npy",
    "convert {} -fo out.safetensors",
    "csr-pack {} -fqo out.npz",
    "csr-resize {} --shape 3,3 -fqo out.npz",
    "csr-unpack {} -fqo out.npy",
]


def survives(cli, command, address):
    outcome = cli.run(*(address if word == "{}" else word for word in command.split()))
    assert outcome.status in (0, 1, 2), (command, address)
    assert "a fault in tensorcli" not in outcome.err, (command, address, outcome.err)
    assert outcome.status != 2 or "tensorcli: error: " in outcome.err, (command, address)


@pytest.mark.parametrize("path", sampled(FILES), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_command(cli, path):
    files = json.loads(cli.run("info", path, "--json").out or "{}").get("files", [])
    tensors = [tensor for file in files for tensor in file.get("tensors", []) if "shape" in tensor]
    address = path
    if tensors:
        largest = max(tensors, key=lambda tensor: prod(tensor["shape"]))
        address = largest["address"]
        if prod(largest["shape"]) > MOST_ELEMENTS:
            path = address = f"{address}[{':50,' * len(largest['shape'])}]"
        if len(tensors) > MOST_TENSORS:
            path = address
    for command in OF_FILES:
        survives(cli, command, path)
    for command in OF_TENSORS:
        survives(cli, command, address)
