"""What a format provides to be read, and to be written."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error
from tensorcli.core.files import File
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Sink, Tensor
from tensorcli.core.workspace import Workspace
from tensorcli.formats.outlet import Outlet


class ReadOptions(NamedTuple):
    raw: bool = False  # netCDF values as stored
    header: bool | None = None  # whether text has a header row; None to tell from the text


class Reader(ABC):
    """An open file and the tensors in it. The only tensor of a file that has no names is called ""."""

    format: str

    def __init__(self, file: File, workspace: Workspace, options: ReadOptions) -> None:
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

    def main(self) -> str | None:
        """The member that the format itself marks as the main one."""
        return None

    def attributes(self, name: str) -> Mapping[str, Any]:
        """What the file says about a member, or with "" about itself. None stands for one that cannot travel."""
        return {}

    def groups(self) -> list[str]:
        """The groups that may have attributes of their own; "" is the file itself."""
        return [""]

    def aliases(self) -> list[str]:
        """Further names of members and groups, which `names` gives only once."""
        return []

    def storage(self, name: str) -> str:
        """A few words on how a member is laid out and compressed."""
        return ""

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

    def __init__(self, file: File, workspace: Workspace, compress: bool) -> None:
        self.file, self.workspace, self.compress = file, workspace, compress

    @abstractmethod
    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink: ...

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

    def close(self) -> None:
        """Finish the file."""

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

    def check_addition(self, old: File) -> None:
        """Refuse what was started so far, if it would damage the container `old`."""

    def merge(self, old: File, merged: File) -> None:
        """Write the container `old` to `merged`, with what this writer wrote added."""
        raise NotImplementedError

    def merge_in_place(self, old: File) -> None:
        raise Error("--in-place works only on HDF5 files")
