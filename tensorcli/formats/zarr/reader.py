"""Open the arrays of a Zarr store."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import NoTensor, NotNumeric
from tensorcli.core.errors import Error, listing
from tensorcli.core.folders import Folder
from tensorcli.core.names import Column, Coordinate, Names
from tensorcli.core.regions import Shape, whole
from tensorcli.core.sparse import Member
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import cf, coordinates, sparse_layouts
from tensorcli.formats.adapters import without
from tensorcli.formats.base import Reader, ReadOptions
from tensorcli.formats.zarr import metadata
from tensorcli.formats.zarr.array import ZarrArray, array_at
from tensorcli.formats.zarr.metadata import Node, layout_of

SPARSE = ("csr_matrix", "csc_matrix")  # as AnnData writes them
MOST_DEPTH = 32  # links could make it endless


def _is_tensor(node: Node) -> bool:
    return node.is_array or node.attributes.get("encoding-type") in SPARSE


class ZarrReader(Reader):
    """A store that is one array calls it "". The names in a group start with a slash."""

    def __init__(self, folder: Folder, workspace: Workspace, options: ReadOptions) -> None:
        self.folder, self.name, self.workspace, self.options = folder, folder.name, workspace, options
        if not (root := metadata.node_at(folder, "")):
            raise Error("is no Zarr store: it has no zarr.json, .zgroup or .zarray")
        self.root, self.format = root, f"Zarr {root.version}"
        self._nodes: dict[str, Node | None] = {"": root}
        self._used: dict[str, Node] = {}

    @cached_property
    def identity(self) -> object:
        return self.name, self.root.identity

    def node(self, name: str) -> Node | None:
        if name not in self._nodes:
            is_inside = not {"..", "."} & {*name.split("/")} and "\0" not in name
            self._nodes[name] = metadata.node_at(self.folder, name[1:], (self.root.version,)) if is_inside else None
        return self._nodes[name]

    @cached_property
    def tree(self) -> dict[str, Node]:
        found, level = {"": self.root}, [""]
        for _ in range(MOST_DEPTH):
            inner = [f"{at}/{child}" for at in level if not _is_tensor(found[at]) for child in self._children(at)]
            nodes = zip(inner, self.folder.at_once(self.node, inner), strict=True)
            found |= (new := {name: node for name, node in nodes if node})
            level = [*new]
        return dict(sorted(found.items(), key=lambda item: item[0].split("/")))

    def _children(self, group: str) -> list[str]:
        if (children := self.folder.children(group[1:])) is not None:
            return [it for it in children if it not in ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")]
        known = [*self._consolidated, *self._levels(""), *self._levels(group)]
        if not known:
            raise Error(
                f"a web server lists no arrays, and this store has no list of its own; name one, as in {self.name}:/x"
            )
        return sorted({it[len(group) + 1 :].partition("/")[0] for it in known if it.startswith(f"{group}/")})

    @cached_property
    def _consolidated(self) -> list[str]:
        """Only the names: the rest may be out of date."""
        with metadata.understood():
            if self.root.version == 3:
                return [f"/{it}" for it in (self.root.document.get("consolidated_metadata") or {}).get("metadata", ())]
            keys = found[0]["metadata"] if (found := metadata.read_json(self.folder, ".zmetadata")) else ()
            return [f"/{posixpath.dirname(key)}" for key in keys if "/" in key]

    def _pyramid(self, group: str) -> Any:
        """OME-Zarr's account of the levels in a group."""
        with suppress(LookupError, TypeError):
            own = node.attributes if (node := self.node(group)) else {}
            return own.get("ome", own)["multiscales"][0]
        return None

    def _levels(self, group: str) -> list[str]:
        """The finest first."""
        with suppress(LookupError, TypeError):
            return [f"{group}/{level['path']}" for level in self._pyramid(group)["datasets"]]
        return []

    def names(self) -> list[str]:
        return [name for name, node in self.tree.items() if _is_tensor(node)]

    def groups(self) -> list[str]:
        return [name for name, node in self.tree.items() if not _is_tensor(node)] or [""]

    def find(self, name: str) -> str | None:
        path = "".join(f"/{part}" for part in name.split("/") if part not in ("", "."))
        return (self._levels(path) or [path])[0] if self.node(path) else None

    def may_be_group(self, name: str) -> bool:
        return not ((node := self.node(f"/{name.strip('/')}")) and _is_tensor(node))

    def main(self) -> str | None:
        if self.root.attributes.get("encoding-type") == "anndata" and self.node("/X"):
            return "/X"
        return next(iter(self._levels("")), "" if _is_tensor(self.root) else None)

    def is_incidental(self, name: str) -> bool:
        return name in self._describing

    @cached_property
    def _describing(self) -> set[str]:
        found = set[str]()
        for name, node in self.tree.items():
            named = (*filter(None, node.dimensions), *coordinates.pointed_to(node.attributes))
            found.update((f"{name.rpartition('/')[0]}/{own}" for own in named), self._levels(name)[1:])
        return found

    def array(self, name: str) -> ZarrArray:
        """As it is stored."""
        if not (node := self.node(name)) or not node.is_array:
            raise Error(f"lacks the array {name}")
        self._used[name] = node
        return array_at(self.folder, name[1:], layout_of(node))

    def open(self, name: str) -> Tensor:
        if (node := self.node(name)) and not node.is_array:
            if not _is_tensor(node):
                inside = [it for it in self.names() if it.startswith(f"{name}/")]
                raise NoTensor(f"is a group, not a tensor; it holds {listing(inside) or 'nothing'}")
            members = [Member(key, self.array(f"{name}/{key}")) for key in ("indptr", "indices", "data")]
            shape, batched = (
                sparse_layouts.shape_from("shape", node.attributes.get("shape", ())),
                node.attributes.get("dense_shape"),
            )
            batched = batched and sparse_layouts.shape_from("dense_shape", batched)
            return sparse_layouts.compressed(
                self.label(name), node.attributes["encoding-type"] == SPARSE[0], shape, batched or None, members
            )
        if (tensor := self.array(name)).dtype.hasobject:
            raise NotNumeric("holds text, not numbers that tensorcli reads")
        assert node
        return tensor if self.options.raw else cf.decoded(tensor, metadata.attributes_of(node), self.workspace, False)

    def attributes(self, name: str) -> Mapping[str, Any]:
        if not (node := self.node(name)):
            return {}
        if _is_tensor(node) and not node.is_array:
            return without(node.attributes, ("encoding-type", "encoding-version", "shape", "dense_shape"))
        return without(metadata.attributes_of(node), cf.ENCODING if node.is_array and not self.options.raw else ())

    def dimensions(self, name: str) -> tuple[str | None, ...]:
        with suppress(LookupError, TypeError):
            if name in self._levels(group := name.rpartition("/")[0]):
                return tuple(str(it if isinstance(it, str) else it["name"]) for it in self._pyramid(group)["axes"])
        return node.dimensions if (node := self.node(name)) else ()

    def axes(self, name: str, shape: Shape) -> Names | None:
        if len(axes := self.dimensions(name)) != len(shape) or not any(axes):
            return None
        attributes = self.attributes(name)
        others = coordinates.pointed_to(attributes, ["coordinates"])
        beside = {own: f"{name.rpartition('/')[0]}/{own}" for own in (*filter(None, axes), *others) if name}
        found = self.folder.at_once(self.node, beside.values())
        labels = (
            it
            for (own, at), node in zip(beside.items(), found, strict=True)
            if node
            for it in self._labels(own, at, axes, shape)
        )
        return Names(axes, tuple(labels), coordinates.descriptive(attributes))

    def _labels(self, own: str, name: str, axes: tuple[str | None, ...], shape: Shape) -> Iterator[Coordinate]:
        """What cannot be read, or has another shape, is no label."""
        if (
            (spanned := self.dimensions(name))
            and {*spanned} <= {*axes} - {None}
            and (own not in axes or spanned == (own,))
        ):
            with suppress(NoTensor):
                places, array, source = tuple(map(axes.index, spanned)), self.array(name), (self.identity, name)
                if array.shape == tuple(shape[axis] for axis in places):
                    text = Column(partial(texts_of, array), {}, source)
                    yield Coordinate(
                        own,
                        places,
                        text
                        if array.dtype.hasobject
                        else coordinates.column_of(self.open(name), self.attributes(name), source),
                    )

    def storage(self, name: str) -> str:
        if not (node := self.node(name)) or not node.is_array:
            return "sparse"
        steps, chunks = (layout := layout_of(node)).steps, [f"chunks {'x'.join(map(str, self.array(name).chunks))}"]
        if steps and steps[0][0] == "sharding_indexed":
            steps = [*map(metadata.step_of, steps[0][1]["codecs"])]
            chunks.append(f"shards {'x'.join(map(str, layout.chunk))}")
        return ", ".join(
            [*chunks[: 2 * bool(layout.chunk)], *(it.removeprefix("numcodecs.") for it, _ in steps if it != "bytes")]
        )

    def verify(self) -> None:
        """The chunks of an array that is replaced or removed would else pass for absent ones."""
        used = [*self._used.values()]
        for node, now in zip(used, self.folder.at_once(self.folder.get, [it.key for it in used]), strict=True):
            if not now or now[1] != node.identity:
                raise Error("was changed while it was being read; run the command again once it is complete")


def texts_of(array: ZarrArray) -> Array:
    return coordinates.texts_of(array.read(whole(array.shape)).astype(object))
