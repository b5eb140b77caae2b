"""Whether a file, or some tensors in it, changed since they were read."""

import os
from collections.abc import Iterable
from contextlib import closing

from tensorcli.core.errors import Error
from tensorcli.core.files import File
from tensorcli.core.layout import as_bytes
from tensorcli.core.sparse import Csr, Scattered
from tensorcli.core.tensor import Tensor, chunkwise
from tensorcli.core.workspace import Workspace
from tensorcli.formats import registry
from tensorcli.formats.base import Reader, ReadOptions


def require_unchanged(now: os.stat_result, before: os.stat_result) -> None:
    """HDF5 gives zeros for what is cut off, and no reader sees a rewrite."""
    if now.st_size < before.st_size:
        raise Error("was cut short while it was being read")
    if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
        raise Error("was changed while it was being read; run the command again once it is complete")


def require_current(file: File, target: str, names: Iterable[str], workspace: Workspace) -> None:
    """`file` was read at `target`. If another has taken its place, that must hold the same tensors under `names`."""
    with open(target, "rb") as handle:
        if os.path.samestat(os.fstat(handle.fileno()), os.fstat(file.fd)):
            return
        # Without a path, which now leads to the other.
        files = File(open(os.dup(file.fd), "rb"), file.name), File(handle, file.name)  # noqa: SIM115
        with closing(_reader(files[0], workspace)) as old, closing(_reader(files[1], workspace)) as new:
            for name in names:
                is_alike = new.find(name) is not None and _encoding(old, name) == _encoding(new, name)
                if not is_alike or not _same(old.open(name).ready(), new.open(name).ready(), workspace):
                    raise Error(
                        f"{name or 'it'} was replaced after this command read it; nothing is written, so run it again"
                    )


def _encoding(reader: Reader, name: str) -> dict[str, str]:
    from tensorcli.formats.cf import ENCODING

    return {key: repr(value) for key, value in reader.attributes(name).items() if key in ENCODING}


def _reader(file: File, workspace: Workspace) -> Reader:
    return registry.reader_for(file)(file, workspace, ReadOptions(raw=True))


def _same(a: Tensor, b: Tensor, workspace: Workspace) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if isinstance(a, Scattered) and isinstance(b, Scattered):
        return bool(a.transposed and b.transposed and _same(a.transposed, b.transposed, workspace))
    if isinstance(a, Csr) and isinstance(b, Csr):
        return all(_same(x.tensor, y.tensor, workspace) for x, y in zip(a.members, b.members, strict=True))
    if isinstance(a, Csr | Scattered) or isinstance(b, Csr | Scattered):
        return False
    for stream in filter(None, (a.stream, b.stream)):
        stream.buffer()
    return all(
        as_bytes(a.read(at)).tobytes() == as_bytes(b.read(at)) for at in chunkwise(a, workspace.budget.block_bytes)
    )
