"""What the documents of either version say of an array, in the terms of version 3."""

import json
import re
import struct
from base64 import b64decode, b64encode
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import DType, NoTensor
from tensorcli.core.errors import Error, Located
from tensorcli.core.folders import Folder
from tensorcli.core.regions import Shape, checked_shape

DIMENSIONS = "_ARRAY_DIMENSIONS"  # xarray's attribute in version 2
UNNAMED = r"dim_\d+_\d+"  # xarray opens no array without a name for each axis
KNOWN_KEYS = {
    *("zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value"),
    *("codecs", "attributes", "dimension_names", "storage_transformers"),
}

type Json = dict[str, Any]
type Step = tuple[str, Json]  # a codec's name and settings


class Node(NamedTuple):
    """An array or a group."""

    version: int
    document: Json
    attributes: Json
    key: str  # of the document
    identity: Hashable

    @property
    def is_array(self) -> bool:
        return self.key.endswith(".zarray") or self.document.get("node_type") == "array"

    @property
    def dimensions(self) -> tuple[str | None, ...]:
        names = self.document.get("dimension_names") or self.attributes.get(DIMENSIONS)
        named = (it if isinstance(it, str) and not re.fullmatch(UNNAMED, it) else None for it in names or ())
        return tuple(named) if isinstance(names, list) else ()


class Layout(NamedTuple):
    shape: Shape
    stored: DType
    chunk: Shape  # of a file, which may be a shard
    fill: Any
    steps: list[Step]
    key_start: tuple[str, ...]
    separator: str

    def key(self, place: tuple[int, ...]) -> str:
        return self.separator.join([*self.key_start, *map(str, place)]) or "0"


def read_json(folder: Folder, key: str) -> tuple[Json, Hashable] | None:
    if not (found := folder.get(key)):
        return None
    try:
        return dict(**json.loads(bytes(found[0]))), found[1]
    except ValueError, TypeError, RecursionError:
        raise Located(f"{folder.place(key)}: is cut short or damaged: it is no JSON object") from None


def node_at(folder: Folder, path: str, versions: tuple[int, ...] = (3, 2)) -> Node | None:
    start = f"{path}/".lstrip("/")
    for version in versions:
        for key in (start + name for name in (["zarr.json"] if version == 3 else [".zarray", ".zgroup"])):
            if found := read_json(folder, key):
                if found[0].get("zarr_format") != version:
                    raise Located(f"{folder.place(key)}: is not of Zarr's version {version}")
                own = found[0].get("attributes") if version == 3 else (read_json(folder, f"{start}.zattrs") or [{}])[0]
                return Node(version, found[0], own if isinstance(own, dict) else {}, key, found[1])
    return None


@contextmanager
def understood() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, struct.error) as error:
        raise Error(f"its metadata is damaged, or of a kind that is not read ({error!s:.80})") from error


def layout_of(node: Node) -> Layout:
    with understood():
        layout = (_of_version_3 if node.version == 3 else _of_version_2)(node.document)
        if len(layout.chunk) != len(layout.shape) or 0 in layout.chunk:
            if 0 not in layout.shape or len(layout.chunk) != len(layout.shape):
                raise ValueError(f"chunks {layout.chunk} for shape {layout.shape}")
            return layout._replace(chunk=tuple(length or 1 for length in layout.chunk))
        return layout


def step_of(spelt: Any) -> Step:
    return (spelt, {}) if isinstance(spelt, str) else (spelt["name"], spelt.get("configuration") or {})


def _of_version_2(document: Json) -> Layout:
    if not isinstance(document["dtype"], str):
        raise NoTensor("holds records, which tensorcli does not read from Zarr")
    shape = checked_shape(document["shape"])
    stored = dtypes.named(name) if (name := document["dtype"]) in dtypes.ML_NAMES else np.dtype(name)
    codecs = [*(document.get("filters") or ()), *filter(None, [document.get("compressor")])]
    steps = [(f"numcodecs.{it['id']}", {key: value for key, value in it.items() if key != "id"}) for it in codecs]
    turned = [("transpose", {"order": [*reversed(range(len(shape)))]})] * (document["order"] == "F")
    fill, separator = number_of(document.get("fill_value"), stored), document.get("dimension_separator") or "."
    return Layout(shape, stored, checked_shape(document["chunks"]), fill, turned + steps, (), _separator(separator))


def _of_version_3(document: Json) -> Layout:
    extensions = (
        key
        for key, it in document.items()
        if key not in KNOWN_KEYS and (not isinstance(it, dict) or it.get("must_understand", True))
    )
    (grid, cut), (keys, spelling) = step_of(document["chunk_grid"]), step_of(document["chunk_key_encoding"])
    unread = [*extensions, *{grid} - {"regular"}, *{keys} - {"default", "v2"}]
    if unread := unread + [step_of(it)[0] for it in document.get("storage_transformers") or ()]:
        raise NoTensor(f"uses the Zarr extension {unread[0]}, which tensorcli does not read")
    name, settings = step_of(document["data_type"])
    others = {"string": "O", "fixed_length_utf32": "U{}", "null_terminated_bytes": "S{}"}
    if name not in (*others, *dtypes.NUMPY_NAMES, *dtypes.ML_NAMES):
        raise NoTensor(f"has the type {name}, which tensorcli does not read")
    length = settings.get("length_bytes", 0) // (4 if "utf32" in name else 1)
    stored = np.dtype(others[name].format(length)) if name in others else dtypes.named(name)
    separator = _separator(spelling.get("separator", "/" if keys == "default" else "."))
    shape, chunk, steps = checked_shape(document["shape"]), checked_shape(cut["chunk_shape"]), document["codecs"]
    fill = number_of(document["fill_value"], stored)
    return Layout(shape, stored, chunk, fill, [*map(step_of, steps)], ("c",) * (keys == "default"), separator)


def _separator(given: str) -> str:
    return "./"[(".", "/").index(given)]


def number_of(spelt: Any, stored: DType) -> Any:
    """A `fill_value`. Where there is none, absent chunks are zeros."""
    if stored.kind in "OUS":
        return spelt if isinstance(spelt, str) and stored.kind != "S" else ""
    if stored.kind in "Mm" or spelt is None:
        return np.zeros((), stored)[()]
    if isinstance(spelt, list):
        return stored.type(complex(*(number_of(part, np.dtype(f"f{stored.itemsize // 2}")) for part in spelt)))
    if isinstance(spelt, str) and spelt.startswith("0x"):
        return np.array(int(spelt, 16), f"u{stored.itemsize}").view(stored.newbyteorder("="))[()]
    return stored.type(float(spelt) if isinstance(spelt, str) else spelt)


def as_fill(number: Any) -> Any:
    """A number as a `fill_value`."""
    if isinstance(number := np.asarray(number).item(), complex):
        return [as_fill(number.real), as_fill(number.imag)]
    return number if np.isfinite(number) else json.dumps(number)


def attributes_of(node: Node) -> Json:
    """With `_FillValue` as a number, wherever xarray keeps it."""
    found = {key: value for key, value in node.attributes.items() if key != DIMENSIONS}
    if not node.is_array or (stored := layout_of(node).stored).kind not in "iufc":
        return found
    with understood():
        if node.version == 2 and DIMENSIONS in node.attributes and node.document.get("fill_value") is not None:
            found["_FillValue"] = number_of(node.document["fill_value"], stored)
        spelt = found.get("_FillValue")
        parts = spelt if isinstance(spelt, list) else [spelt]
        if all(isinstance(part, str) and re.fullmatch(r"[\w+/]{11}=", part) for part in parts) and parts:
            numbers = [struct.unpack("<d", b64decode(str(part)))[0] for part in parts]
            found["_FillValue"] = stored.type(complex(*numbers) if stored.kind == "c" else numbers[0])
    return found


def documents(
    version: int, attributes: Mapping[str, Any], layout: Layout | None = None, dimensions: Any = None
) -> dict[str, Json]:
    """Those of a new array, or without a `layout` of a group, by their keys."""
    attributes = dict(attributes)
    if not layout:
        if version == 2:
            return {".zgroup": {"zarr_format": 2}, ".zattrs": attributes}
        return {"zarr.json": {"zarr_format": 3, "node_type": "group", "attributes": attributes}}
    kind, missing = layout.stored.kind, attributes.pop("_FillValue", None)
    if version == 2:
        codecs = [{"id": name.removeprefix("numcodecs."), **settings} for name, settings in layout.steps]
        own = {
            "zarr_format": 2,
            "shape": layout.shape,
            "chunks": layout.chunk,
            "dtype": layout.stored.str,
            "order": "C",
        }
        filters, compressors = codecs[: kind == "O"], codecs[kind == "O" :]
        own |= {"filters": filters or None, "compressor": next(iter(compressors), None)}
        own["dimension_separator"] = layout.separator
        own["fill_value"] = None if missing is None else as_fill(missing)
        return {".zarray": own, ".zattrs": attributes | {DIMENSIONS: dimensions}}
    if missing is not None:
        parts = [b64encode(struct.pack("<d", part)).decode() for part in (np.real(missing), np.imag(missing))]
        attributes["_FillValue"] = {"f": parts[0], "c": parts}.get(kind, missing)
    own = {"zarr_format": 3, "node_type": "array", "shape": layout.shape}
    own["data_type"] = "string" if kind == "O" else layout.stored.name
    own["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": layout.chunk}}
    own["chunk_key_encoding"] = {"name": "default", "configuration": {"separator": layout.separator}}
    own["fill_value"] = "" if kind == "O" else as_fill(layout.fill)
    own["codecs"] = [{"name": name, "configuration": settings} for name, settings in layout.steps]
    return {"zarr.json": own | {"attributes": attributes} | ({"dimension_names": dimensions} if dimensions else {})}
