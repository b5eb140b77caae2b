"""Open the tensor that an address names."""

import io
import os
import stat
from collections.abc import Collection
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorcli.core.dtypes import NoTensor, NotNumeric
from tensorcli.core.errors import Error, Located, Locked, about, listing, suggestion
from tensorcli.core.files import File, Readable, Stream
from tensorcli.core.system import widen_pipe
from tensorcli.core.tensor import Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats import address as addresses
from tensorcli.formats import changes, registry, urls
from tensorcli.formats.address import STANDARD_STREAM, folder_at
from tensorcli.formats.base import Reader, ReadOptions
from tensorcli.formats.npy import NpyPipeReader
from tensorcli.formats.turns import Turn

if TYPE_CHECKING:
    from tensorcli.core.names import Names


class Input(NamedTuple):
    reader: Reader
    path: str
    name: str  # of the member, in full
    tensor: Tensor
    items: tuple[Any, ...] | None  # of the slice, if there is one
    names: Names | None = None


def nickname(path: str, name: str) -> str:
    """What a tensor is called in expressions, unless the user says otherwise."""
    return name.rstrip("/").rpartition("/")[2] or addresses.stem(path)


class Inputs:
    """The files that a command reads, each opened once."""

    def __init__(self, workspace: Workspace, options: ReadOptions) -> None:
        self._workspace, self._options = workspace, options
        self._readers: dict[str, Reader] = {}
        self._tensors: dict[tuple[str, str], Tensor] = {}
        self._as_opened: dict[str, tuple[File, os.stat_result]] = {}
        self._used: set[tuple[str, str]] = set()
        self.warnings: dict[str, None] = {}  # an ordered set

    def open(self, text: str) -> Input:
        """The one tensor that an address stands for."""
        path, typed, index = self._split(text)
        reader = self.reader(path)
        with about(reader.name):
            found = self.member(path, _named_member(reader, typed) if typed else self._main_member(path))
            return found._replace(items=None if index is None else addresses.parse_slice(index))

    def member(self, path: str, name: str, is_named: bool = False) -> Input:
        """Raw values have no names, unless these are asked for."""
        reader, tensor = self.reader(path), self.tensor(path, name)
        if names := None if self._options.raw and not is_named else reader.axes(name, tensor.shape):
            title, inputs = nickname(path, name), frozenset([(reader.identity, name)])
            names = names._replace(title=title, inputs=inputs, by_position=self._options.ignore_labels)
        return Input(reader, path, name, tensor, None, names)

    def path_of(self, text: str) -> str:
        return addresses.input_address(text).path

    def nickname_of(self, text: str) -> str:
        """It reads no value, and opens the file only to tell a name from a slice."""
        path, _, named = addresses.input_address(text)
        return nickname(path, self._split(text)[1] if named else "")

    def select(self, text: str) -> tuple[str, dict[str, Tensor | Error]]:
        """Every tensor that an address covers, or why it cannot be read: those of a file, of a group, or just one."""
        path, typed, _ = self._split(text)
        reader = self.reader(path)
        with about(reader.name):
            if self.is_sliced(text):
                return path, self._members(path, [self.open(text).name])
            if self.is_container(text):
                group = self.group(text)
                names = [name for name in reader.names() if f"{name}/".startswith(group)]
                # What lies elsewhere in the file is covered too, if the group has a link to it.
                covered = set(names)
                names += {own: alias for alias, own in self.aliases(text).items() if own not in covered}.values()
                return path, self._members(path, names)
            return path, self._members(path, [_named_member(reader, typed)] if typed else reader.names())

    def aliases(self, text: str) -> dict[str, str]:
        """The further names that members have within a container's address, each with the one that is listed."""
        aliases, group = self.reader(self._split(text)[0]).aliases(), self.group(text)
        return {alias: own for alias, own in aliases.items() if alias.startswith(group)}

    def is_sliced(self, text: str) -> bool:
        return self._split(text)[2] is not None

    def is_container(self, text: str) -> bool:
        """Whether an address is a file or a group of named tensors."""
        path, typed, index = self._split(text)
        with about(self.reader(path).name):
            return index is None and (bool(self.group(text)) if typed.strip("/") else self.reader(path).names() != [""])

    def group(self, text: str) -> str:
        """How the names in the group at an address begin; nothing if it is no group."""
        path, typed, _ = self._split(text)
        reader = self.reader(path)
        names = [*reader.names(), *reader.aliases()] if typed.strip("/") and reader.may_be_group(typed) else []
        starts = (f"{root}{typed.strip('/')}/" for root in ("/", ""))
        return next((start for start in starts if any(name.startswith(start) for name in names)), "")

    def _split(self, text: str) -> tuple[str, str, str | None]:
        """The path, the name as it was typed, and the slice. A name that exists wins over a slice."""
        path, rest, named = addresses.input_address(text)
        reader = self.reader(path)
        with about(reader.name):
            is_all_name = named and rest and reader.find(rest) is not None
            typed, index = (rest, None) if is_all_name else addresses.split_slice(rest)
            if typed and not named:
                raise Error(f"{rest} is not a slice; write one pair of brackets, as in [0, 10:20]")
        return path, typed, index

    def reader(self, path: str) -> Reader:
        if path not in self._readers:
            name = "standard input" if path == STANDARD_STREAM else path
            with about(name):
                self._readers[path] = self._open_when_free(path, name)
        return self._readers[path]

    def _open_when_free(self, path: str, name: str) -> Reader:
        """A lock may be that of another tensorcli, which is changing the file in place."""
        with suppress(Locked):
            return self._open_reader(path, name)
        with suppress(OSError), Turn(os.path.realpath(path)):
            return self._open_reader(path, name)
        raise Locked

    def tensor(self, path: str, name: str) -> Tensor:
        self._used.add((path, name))
        with about(self.reader(path).label(name)):
            tensor = self._member(path, name).ready()
        tensor.label = self.reader(path).label(name)
        return tensor

    def _member(self, path: str, name: str) -> Tensor:
        if (path, name) not in self._tensors:
            reader = self.reader(path)
            self._tensors[path, name] = tensor = reader.open(name)
            self.warnings |= {f"{reader.label(name)}: {warning}": None for warning in tensor.warnings}
        return self._tensors[path, name]

    def _members(self, path: str, names: list[str]) -> dict[str, Tensor | Error]:
        members: dict[str, Tensor | Error] = {}
        for name in names:
            try:
                members[name] = self._member(path, name)
            except Error as error:
                members[name] = error
        return members

    def _main_member(self, path: str) -> str:
        reader = self.reader(path)
        if (main := reader.main()) is not None:
            return main
        if len(names := reader.names()) == 1:
            return names[0]
        members = self._members(path, names)
        tensors = [name for name, member in members.items() if not isinstance(member, NoTensor)]
        tensors = [name for name in tensors if not reader.is_incidental(name)] or tensors
        if len(tensors) > 1:
            raise Error(f"holds {len(tensors):,} tensors; name one, as in {path}:{tensors[0]}\n  {listing(tensors)}")
        if tensors:
            return tensors[0]
        unread = [f"{name} {member}" for name, member in members.items() if not isinstance(member, NotNumeric)]
        if unread:
            raise Error(f"holds no tensor that can be read: {unread[0]}")
        raise Error("holds no numeric tensor" + (f", only {listing(members)}" if members else ""))

    def release(self, path: str) -> None:
        """Be done with a file, and fail if it turns out to be damaged."""
        self._tensors = {key: tensor for key, tensor in self._tensors.items() if key[0] != path}
        try:
            self._verify(path)
        finally:
            self._as_opened.pop(path, None)
            self._readers.pop(path).close()

    @property
    def are_remote(self) -> bool:
        return any(map(urls.is_url, self._readers))

    def verify(self) -> None:
        for path in self._readers:
            self._verify(path)

    def _verify(self, path: str) -> None:
        with about((reader := self._readers[path]).name):
            if path in self._as_opened and not reader.may_grow:
                file, before = self._as_opened[path]
                changes.require_unchanged(os.fstat(file.fd), before)
            reader.verify()

    def require_current(self, targets: Collection[str]) -> None:
        """An update would undo another's, so what was read from a target must still be what that holds."""
        for path in self._readers.keys() - self._as_opened.keys():
            if os.path.realpath(path) in targets:  # a store
                self._verify(path)
        for path, (file, _) in self._as_opened.items():
            for other, before in self._readers[path].other_files().items():
                if os.path.realpath(other) in targets and not os.path.samestat(os.stat(other), before):
                    raise Located(
                        f"{other}: was replaced after this command read it; nothing is written, so run it again"
                    )
            if file.path and (target := os.path.realpath(file.path)) in targets:
                with about(file.name):
                    names = [name for own, name in self._used if own == path]
                    changes.require_current(file, target, names, self._workspace)

    def finish(self) -> None:
        with closing(self):
            self.verify()

    def close(self) -> None:
        self._as_opened.clear()
        self._tensors.clear()
        while self._readers:
            self._readers.popitem()[1].close()

    def _open_reader(self, path: str, name: str) -> Reader:
        if urls.is_url(path):
            return self._open_remote(path.rstrip("/"))
        if (is_folder := os.path.isdir(path)) and (registry.is_store(path) or path.rstrip("/").endswith(".zarr")):
            return self._open_store(path)
        real = _model_in(path, os.listdir(path)) if is_folder else path
        handle = open(0, "rb", closefd=False) if path == STANDARD_STREAM else open(real, "rb")  # noqa: SIM115
        if handle.isatty():
            handle.close()
            raise Error("is a terminal; pipe a tensor in, or name a file")
        status = os.fstat(handle.fileno())
        if stat.S_ISREG(status.st_mode) and not handle.tell():
            file = File(handle, name, None if path == STANDARD_STREAM else real)
            self._as_opened[path] = file, status
        else:
            widen_pipe(handle.fileno())
            assert isinstance(handle, io.BufferedIOBase)
            stream = Stream(handle, name, self._workspace.scratch)
            if (head := stream.take(len(registry.NPY_MAGIC))) == registry.NPY_MAGIC:
                return NpyPipeReader(stream)
            if not head:
                raise Error("is empty; did the command before this one fail?")
            file = stream.buffer(head)
        return self._reader_of(file, may_be_raw=not is_folder)

    def _open_store(self, path: str) -> Reader:
        from tensorcli.formats.zarr.reader import ZarrReader

        return ZarrReader(folder_at(path, self._workspace), self._workspace, self._options)

    def _open_remote(self, url: str) -> Reader:
        """A server does not say what is a folder, so one is looked for where there is no object."""
        from tensorcli.formats.remote.objects import open_object
        from tensorcli.formats.remote.services import Absent

        self._workspace.budget.waits_for_servers, folder = True, folder_at(url, self._workspace)
        if url.endswith(".zarr"):
            return self._open_store(url)
        with suppress(Absent):
            if urls.parts(url)[3]:
                return self._reader_of(open_object(url, self._workspace), may_be_raw=True)
        if any(folder.at_once(folder.get, registry.STORE_MARKS)):
            return self._open_store(url)
        if not (files := folder.children("")):
            raise Error("no such object")
        return self._reader_of(open_object(_model_in(url, files), self._workspace), may_be_raw=False)

    def _reader_of(self, file: Readable, may_be_raw: bool) -> Reader:
        if not file.size:
            raise Error("is empty")
        is_raw = self._options.layout and may_be_raw and registry.is_headerless(file)
        if registry.is_gzip(file) and (not is_raw or file.name.endswith(".gz")):
            file = self._inflated(self._at_hand(file))
        kind = registry.raw_reader() if is_raw else registry.reader_for(file)
        return kind(self._at_hand(file) if kind.goes_through_all else file, self._workspace, self._options)

    def _at_hand(self, file: Readable) -> Readable:
        if not file.is_remote:
            return file
        copy = self._workspace.scratch()
        for piece in file.pieces(0, file.size):
            copy.write(piece, copy.size)
        copy.name = file.name
        return copy

    def _inflated(self, file: Readable) -> File:
        from isal import igzip, isal_zlib

        try:
            with igzip.open(file.handle) as inflating:
                return Stream(inflating, file.name, self._workspace.scratch).buffer()
        except EOFError, isal_zlib.IsalError:
            raise Error("is a gzip file that is cut short or damaged") from None


def _model_in(folder: str, files: list[str]) -> str:
    if len(names := registry.models_among(files)) > 1:
        raise Error(f"holds more than one model; name one of {listing(names)}")
    if not names:
        raise Error("is a folder without a model; name a file in it")
    return os.path.join(folder, names[0])


def _named_member(reader: Reader, typed: str) -> str:
    if (name := reader.find(typed)) is not None:
        return name
    names = reader.names()
    if names == [""]:
        reader.open("")  # any file is taken for text, and this fails if it is not
        raise Error(f"holds one tensor without a name; leave out :{typed}")
    raise Error(f"has no tensor {typed}{suggestion(typed, names) or '; it holds ' + (listing(names) or 'nothing')}")
