"""Kernels take an array namespace, `xp`, and arrays that belong to it."""

from typing import Any

type Array = Any
type Namespace = Any
