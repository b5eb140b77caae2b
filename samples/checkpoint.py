"""Write checkpoint.pt, which takes PyTorch: shared storages, views of every kind, and objects beside the tensors."""

import argparse
from collections import OrderedDict
from pathlib import Path

import torch

base = torch.arange(60.0).reshape(3, 4, 5)
weight = torch.nn.Parameter(base[0].clone())
model = OrderedDict({"fc.weight": weight, "fc.bias": base[0, 0].bfloat16(), "tied.weight": weight.data})
model._metadata = {"": {"version": 1}}
turned, expanded = base.permute(2, 0, 1)[1::2, :, 1:], base[1, :, 2:3].expand(2, 4, 3)
checkpoint = {
    "model": model,
    "views": [turned, expanded, base.ravel().unfold(0, 4, 3), (base[0] * 1j).conj()],
    "step": torch.tensor(7),
    "narrow": base[0].to(torch.float8_e4m3fn),
    "empty": torch.zeros(0, 3, dtype=torch.bool),
    "epoch": 3,
    "args": argparse.Namespace(lr=0.1),
}
torch.save(checkpoint, Path(__file__).with_suffix(".pt"))
