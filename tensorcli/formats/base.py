"""What a format provides to be read, and to be written."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from tensorcli.core import dtypes
from tensorcli.core.dtypes import DType
from tensorcli.core.files import File, Readable
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Sink, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats.outlet import Outlet
from tensorcli.formats.packing import Packing

if TYPE_CHECKING:
    from tensorcli.core.names import Names


class ReadOptions(NamedTuple):
    raw: bool = False  # values as stored: not unpacked, and with no cell missing
    header: bool | None = None  # whether text has a header row; None to tell from the text
    blank_rows: Literal["skip", "missing"] | None = None  # what a row of bare separators is in text
    layout: str | None = None  # the dtype and shape of a file without a header
    offset: int = 0  # of its first element
    ignore_labels: bool = False  # operands pair by position, whatever their names and labels


class Reader(ABC):
    """An open file and the tensors in it. The only tensor of a file that has no names is called ""."""

    format: str
    goes_through_all = False  # whether it reads every byte, so that an object on a server is best copied first
    may_grow = False  # whether the format lets a writer add to the file while it is read

    def __init__(self, file: Readable, workspace: Workspace, options: ReadOptions) -> None:
        self.file, self.name, self.workspace, self.options = file, file.name, workspace, options

    def label(self, name: str) -> str:
        """What to call a member in messages."""
        return f"{self.name}:{name}" if name else self.name

    @abstractmethod
    def names(self) -> list[str]:
        """Every member, whether or not it can be read."""

    @abstractmethod
    def open(self, name: str) -> Tensor:
        """A member, from its header. Raises `NotNumeric` if it is no tensor."""

    def find(self, name: str) -> str | None:
        """The member that a typed name means."""
        names = self.names()
        return next((own for own in (name, name.lstrip("/"), name.replace(":", "/")) if own in names), None)

    def may_be_group(self, name: str) -> bool:
        """A no spares listing all members."""
        return True

    def main(self) -> str | None:
        """The member that the format itself marks as the main one."""
        return None

    def is_incidental(self, name: str) -> bool:
        """Whether a member lies in or beside another thing, so that it is not what the file as a whole stands for."""
        return False

    def attributes(self, name: str) -> Mapping[str, Any]:
        """What the file says about a member, or with "" about itself. None stands for one that cannot travel."""
        return {}

    def axes(self, name: str, shape: Shape) -> Names | None:
        """The names of a member's axes, and its labels. It reads none of those."""
        return None

    @cached_property
    def identity(self) -> object:
        """The same for all readers of one file."""
        return self.file.identity

    def groups(self) -> list[str]:
        """The groups that may have attributes of their own; "" is the file itself."""
        return [""]

    def aliases(self) -> Mapping[str, str]:
        """Further names of members, each with the one under which `names` gives it."""
        return {}

    def storage(self, name: str) -> str:
        """A few words on how a member is laid out and compressed."""
        return ""

    def other_files(self) -> Mapping[str, os.stat_result]:
        """Those that values have come from, as they were then."""
        return {}

    def verify(self) -> None:
        """After the work, fail if what was read turns out to be damaged."""

    def close(self) -> None:
        """Let go of any lock."""


class Writer(ABC):
    """Writes new tensors to a new file. Adding them to an old container is a separate, last step."""

    default_name: ClassVar[str] = ""  # a container has one
    holds_sparse: ClassVar[bool] = False
    holds_ml_dtypes: ClassVar[bool] = False
    compresses: ClassVar[bool] = False
    declares_missing: ClassVar[bool] = False
    takes_chunks: ClassVar[bool] = False
    holds_names: ClassVar[bool] = False

    replaced_group = ""  # all that an old container has under this name goes
    renews_attributes = False  # those of the file and its groups win over an old container's
    keeps_encoding = False  # the values are stored ones, so an old tensor's scale and fill still hold
    shard_bytes: int | None = None
    packing = Packing()

    def __init__(self, file: File, workspace: Workspace, compress: bool) -> None:
        self.file, self.workspace, self.compress = file, workspace, compress

    def expect(self, old: File) -> None:
        """See, before anything is written, the file that is to be added to."""

    @abstractmethod
    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink: ...

    @classmethod
    def needs_order(cls, is_stream: bool, compress: bool, dtype: DType) -> bool:
        """Whether a sink would be `sequential`, for a plan that makes none."""
        return is_stream and not cls.default_name

    @classmethod
    def chunks_for(cls, shape: Shape, dtype: DType, packing: Packing, compress: bool, is_part: bool) -> Shape | None:
        """Those of a sink, if it has any."""
        return None

    @classmethod
    def streamed(cls, outlet: Outlet, shape: Shape, dtype: DType) -> Sink | None:
        """A sink that writes from front to back, if the format allows. Other formats reach a pipe by way of scratch."""
        return None

    def sparse(self, name: str, shape: Shape) -> tuple[str, str, str]:
        """Start a CSR tensor, and give the names to write its pointers, columns and values to."""
        raise NotImplementedError

    def describe(self, name: str, attributes: Mapping[str, Any]) -> list[str]:
        """Store attributes beside a tensor, and give the names of those that could not be."""
        return list(attributes)

    def label(self, name: str, names: Names) -> None:
        """Keep what the format can of a tensor's names and labels."""

    @classmethod
    def whole_of(cls, reader: Reader, name: str, is_unread: bool) -> str | None:
        """What to `carry` in the place of a member that would lose something as a tensor, or cannot be read as one."""
        return None

    @classmethod
    def carries(cls, reader: Reader) -> bool:
        """Whether that is of this format, so that what is no tensor can be copied as it is."""
        return False

    def carry(self, reader: Reader, source: str, name: str) -> None:
        """Copy a member or a whole, as it is."""
        raise NotImplementedError

    def complete_from(self, reader: Reader, names: Mapping[str, str]) -> None:
        """Add all else that it says of the members and groups that were copied to these `names`."""

    def stand_alone(self) -> None:
        """After `close`, if the file is not to be added to another."""

    @classmethod
    def stored_type(cls, dtype: DType) -> DType:
        return dtypes.FLOAT32 if dtypes.is_ml(dtype) and not cls.holds_ml_dtypes else dtype

    def declare_missing(self, name: str) -> None:
        """Say in the file that each NaN of a tensor is a missing cell."""
        raise NotImplementedError

    def close(self) -> None:
        """Finish the file."""

    def publishing(self, target: str) -> AbstractContextManager[None]:
        """Around the step that puts the file in place, for a format that has further files."""
        return nullcontext()

    def abandon(self) -> None:
        """Let go of a file that will be deleted."""

    @classmethod
    def full_name(cls, name: str) -> str:
        """One spelling for each place in a container."""
        return name

    @classmethod
    def clashes(cls, old: File, names: list[str]) -> list[str] | None:
        """Which of `names` an existing file has; None if it is no container to add to, but is replaced whole."""
        return None

    def is_in_replaced_group(self, name: str) -> bool:
        return bool(self.replaced_group) and name.startswith(f"{self.replaced_group}/")

    def check_addition(self, old: File) -> None:
        """Refuse what was started so far, if it would damage the container `old`."""

    def merge(self, old: File, merged: File) -> None:
        """Write the container `old` to `merged`, with what this writer wrote added."""
        raise NotImplementedError

    def open_in_place(self, old: File) -> Callable[[], None] | None:
        """Take sole hold of the container `old`, and give the step that adds to it. None if it must be copied."""
        return None
