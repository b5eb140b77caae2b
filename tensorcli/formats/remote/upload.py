"""An output in a bucket is made in a folder here, like any other, and sent when it is whole."""

import fnmatch
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

from tensorcli.core import signals
from tensorcli.core.errors import Error
from tensorcli.core.files import File
from tensorcli.formats import registry, temporary, urls
from tensorcli.formats.remote import objects
from tensorcli.formats.remote.services import Unmet, asking, locate

# S3 and Google take up to 10,000 parts, of 5 MiB and more. What fits in one request can have a condition on it.
PART_BYTES, MOST_PARTS, PARTS_AT_ONCE = 16 << 20, 10_000, 4
CLAIM = ".tensorcli-upload"


def exists(url: str, format: str | None) -> bool:
    marks = [f"{url}/{key}" for key in registry.STORE_MARKS] if format in registry.STORES else [url]
    return any(objects.overlapped(objects.head, marks))


class Upload:
    """`path` stands for the object. If that is a container to be added to, it starts as a copy."""

    def __init__(self, url: str, format: str | None, scratch: str, force: bool, may_add: bool) -> None:
        self._url, self._force, self._is_store = url.rstrip("/"), force, format in registry.STORES
        if urls.parts(url)[0].startswith("http"):
            raise Error("a web server takes no outputs; write to a file, s3:// or gs://")
        self._old, self._format = None if self._is_store else objects.head(url), format
        if self._is_store or format == "sharded":
            self._require_new()
        if self._old and not may_add and not force:
            raise Error("already exists; use --force to replace it")
        temporary.clear_leftovers(scratch)
        with ExitStack() as cleanup:
            self._folder = cleanup.enter_context(temporary.folder_in(scratch))
            self.path = os.path.join(self._folder, os.path.basename(self._url))
            if self._old and may_add:
                with open(self.path, "wb", buffering=0) as handle:
                    self._old = objects.download(self._url, File(handle, self.path))
            self.close = cleanup.pop_all().close

    def _require_new(self) -> None:
        if exists(self._url, self._format):
            raise Error("already exists, and a bucket cannot change many objects in one step; write to a new name")

    def send(self) -> None:
        if self._is_store:
            self._send_store()
            return
        with ExitStack() as undo:  # a model's shards go before its index
            for name in sorted(
                fnmatch.filter(os.listdir(self._folder), "*-of-*.safetensors") * (self._format == "sharded")
            ):
                put(url := f"{os.path.dirname(self._url)}/{name}", os.path.join(self._folder, name), None)
                undo.callback(_delete, url)
            undo.pop_all()  # if the last reply is lost, the index may be there and need them
        put(self._url, self.path, self._old)

    def _send_store(self) -> None:
        """No reader sees a store until its top document is there. The claim keeps two commands' chunks apart."""
        keys = [
            os.path.relpath(os.path.join(at, name), self.path) for at, _, names in os.walk(self.path) for name in names
        ]
        documents = sorted(
            (key for key in keys if os.path.basename(key) in registry.STORE_MARKS), key=len, reverse=True
        )
        with asking(claim := f"{self._url}/{CLAIM}"):
            client, key = locate(claim)
        try:
            with asking(claim):
                client.put(key, owner := os.urandom(16), mode="overwrite" if self._force else "create")
        except Unmet:
            raise Error("is being written by another command; if that was killed, --force takes over") from None
        sent: list[str] = []

        def send(key: str) -> None:
            sent.append(url := f"{self._url}/{key}")
            with asking(url), open(os.path.join(self.path, key), "rb") as file:
                client.put(locate(url)[1], file, chunk_size=PART_BYTES)

        def is_ours() -> bool:
            with asking(claim):
                return bool(client.get(key).bytes() == owner)

        try:
            self._require_new()
            for _ in objects.overlapped(send, sorted({*keys} - {*documents})):
                signals.raise_if_received()
            for document in documents:
                if not is_ours():
                    raise Error("was taken over by another command")
                send(document)
            sent.clear()
        finally:
            with signals.held(), suppress(Error):
                if is_ours():
                    for url in (*sent[::-1], claim):
                        _delete(url)


def _delete(url: str) -> None:
    with suppress(Error), asking(url):
        client, key = locate(url)
        client.delete(key)


def put(url: str, path: str, old: Any) -> None:
    """`old` is what the server said of the object that is to be replaced, or None if there is to be none."""

    def parts() -> Iterator[bytes]:
        """The library takes no condition for an upload in parts, so it is checked just before they are joined."""
        while part := file.read(part_bytes):
            yield part
        with ThreadPoolExecutor(1) as other:  # this thread is within the library, which cannot be entered twice
            now = other.submit(objects.head, url).result()
        if (now and objects.version_of(now)) != (old and objects.version_of(old)):
            raise Unmet(url)

    with asking(url), open(path, "rb") as file:
        (client, key), size = locate(url), os.path.getsize(path)
        if size <= 2 * PART_BYTES:
            client.put(key, file, mode={it: old[it] for it in ("e_tag", "version") if old[it]} if old else "create")
            return
        part_bytes = max(PART_BYTES, -(-size // MOST_PARTS))
        client.put(key, parts(), chunk_size=part_bytes, max_concurrency=PARTS_AT_ONCE)
