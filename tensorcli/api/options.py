"""The command line's options, as the keywords of the Python library."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from tensorcli.api.operands import as_operand
from tensorcli.api.settings import OUTPUT_FORMATS, Settings, parse_size
from tensorcli.core.errors import UsageError, listing, suggestion
from tensorcli.ops.arguments import as_dtype


class Running(TypedDict, total=False):
    threads: int
    memory: int | str
    scratch: str | os.PathLike[str]
    device: Literal["auto", "cpu", "cuda"]
    scheduler: str


class Reading(Running, total=False):
    raw: bool
    header: bool | None
    blank_rows: Literal["skip", "missing"] | None
    layout: str
    offset: int
    ignore_labels: bool


class Writing(Running, total=False):
    to: str
    dtype: Any
    compress: bool
    chunks: str | Sequence[int]
    codec: str
    force: bool
    in_place: bool
    labels: bool
    shard_size: int | str


CHOICES = {"device": ("auto", "cpu", "cuda"), "blank_rows": ("skip", "missing"), "to": OUTPUT_FORMATS}


def settings_from(options: Mapping[str, Any], kind: Any) -> Settings:
    """`kind` is one of the classes above. As on the command line, TENSORCLI_MEMORY and its like give defaults."""
    known = kind.__optional_keys__
    for name in options.keys() - known:
        raise UsageError(
            f"there is no option {name} here{suggestion(name, known) or f'; use {listing(sorted(known))}'}"
        )
    defaults = {name: os.environ.get(f"TENSORCLI_{name.upper()}") or None for name in Running.__optional_keys__}
    given = {name: value for own in (defaults, options) for name, value in own.items() if value is not None}
    return Settings(quiet=True, **{name: _checked(name, value) for name, value in given.items()})


def _checked(name: str, value: Any) -> Any:
    match name:
        case "memory" | "shard_size":
            return parse_size(value)
        case "threads" if str(value).isdecimal() and 1 <= int(value) <= 4096:
            return int(value)
        case "scratch" if isinstance(value, str | os.PathLike) and os.path.isdir(value):
            return os.fspath(value)
        case "dtype":
            return as_dtype(as_operand(value)).name
        case "offset" if type(value) is int and value >= 0:
            return value
        case "scheduler" | "layout" | "codec" if isinstance(value, str):
            return value
        case "chunks":
            return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        case "raw" | "header" | "compress" | "force" | "in_place" | "labels" | "ignore_labels" if isinstance(
            value, bool | np.bool_
        ):
            return bool(value)
        case _ if value in CHOICES.get(name, ()):
            return value
    kinds = {"threads": "from 1 to 4096", "scratch": "a folder that exists", "scheduler": "an address"}
    kinds |= {"offset": "a number of bytes", "codec": "text such as 'zstd:3'", "layout": "text such as '>u2:-1,64,80'"}
    wanted = f"one of {listing(CHOICES[name])}" if name in CHOICES else kinds.get(name, "True or False")
    raise UsageError(f"{name} must be {wanted}, not {value!r}")
