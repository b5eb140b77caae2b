"""Read objects by range, and list them."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NoReturn

from tensorcli.core.errors import Located
from tensorcli.core.files import MERGED_BYTES, Cursor, File, OnlyHere, Readable, neighbourhoods
from tensorcli.core.folders import Folder
from tensorcli.core.workspace import Workspace
from tensorcli.formats import urls
from tensorcli.formats.remote.services import Absent, WholeOnly, asking, locate

# Short reads, which are mostly of headers, are of whole pages. So many are kept, of all objects together.
PAGE_BYTES, MOST_PAGES = 128 << 10, 128
# How many requests one read has in flight, and the whole process.
AT_ONCE, _requests = 8, threading.Semaphore(48)


def overlapped[Item, Result](ask: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, with the next few calls under way."""
    items = iter(items)
    if len(first := [*islice(items, 2)]) < 2:
        yield from map(ask, first)
        return
    with ThreadPoolExecutor(AT_ONCE) as pool:
        pending: deque[Future[Result]] = deque()
        for item in chain(first, items):
            pending.append(pool.submit(ask, item))
            if len(pending) >= AT_ONCE:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def version_of(meta: Any) -> Hashable:
    return meta["size"], meta["e_tag"] or meta["last_modified"]


def _get(url: str, span: range | None = None) -> tuple[Any, memoryview]:
    """What the server says of an object, and its bytes. A span may reach past the end."""
    with _requests, asking(url):
        client, key = locate(url)
        reply = client.get(key, options={"range": (span.start, span.stop)} if span else {})
        meta, data = reply.meta, memoryview(reply.bytes())
    if len(data) != (min(span.stop, meta["size"]) - span.start if span else meta["size"]):
        raise Located(f"{url}: the server's reply is cut short")
    return meta, data


def open_object(url: str, workspace: Workspace) -> Readable:
    """One whose server has no ranges, as for an empty one, is copied to scratch."""
    with suppress(WholeOnly):
        return Remote(url)
    file = workspace.scratch()
    download(url, file)
    file.name = url
    return file


def download(url: str, file: File) -> Any:
    """Gives what the server says of it."""
    with asking(url):
        client, key = locate(url)
        reply, size = client.get(key), 0
        meta = reply.meta
        for piece in reply.stream(MERGED_BYTES):
            file.write(piece, size)
            size += len(piece)
    if size != meta["size"]:
        raise Located(f"{url}: the server's reply is cut short")
    return meta


class _Ahead(threading.local):
    spans: Sequence[tuple[range, memoryview]] = ()


class Remote(Readable):
    """Every reply must be of the version that the first was."""

    is_remote, gap_bytes = True, 512 << 10

    def __init__(self, url: str) -> None:
        self.name, self._ahead = url, _Ahead()
        self._meta: Any = None
        _page(self, 0)
        self.handle = Cursor(self, self.size)  # type: ignore[assignment]

    def __reduce__(self) -> NoReturn:
        raise OnlyHere  # keys do not travel

    @property
    def size(self) -> int:
        return int(self._meta["size"])

    @property
    def identity(self) -> Hashable:
        return self.name, version_of(self._meta)

    def fetch(self, span: range) -> memoryview:
        changed = Located(f"{self.name}: was changed while it was being read; run the command again")
        try:
            meta, data = _get(self.name, span)
        except Absent, WholeOnly:
            if self._meta:
                raise changed from None
            raise
        self._meta = self._meta or meta
        if version_of(meta) != version_of(self._meta):
            raise changed
        return data

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if not buffer:
            return
        if (stop := offset + len(buffer)) > self.size:
            raise self.cut_short()
        for span, data in self._ahead.spans:
            if span.start <= offset and stop <= span.stop:
                buffer[:] = data[offset - span.start : stop - span.start]
                return
        if len(buffer) <= PAGE_BYTES // 2:
            first, start = divmod(offset, PAGE_BYTES)
            head = _page(self, first)[start : start + len(buffer)]
            buffer[: len(head)] = head
            self.read_into(buffer[len(head) :], offset + len(head))
            return

        def fill(start: int) -> None:
            end = min(stop, start + 2 * MERGED_BYTES)
            buffer[start - offset : end - offset] = self.fetch(range(start, end))

        deque(overlapped(fill, range(offset, stop, 2 * MERGED_BYTES)), 0)

    def read_runs(self, buffer: memoryview, offsets: Iterable[int], run: int) -> None:
        spans = [range(offset, offset + run) for offset in offsets]

        def fill(group: tuple[range, list[int]]) -> None:
            around, places = group
            if len(places) == 1:
                self.read_into(buffer[places[0] * run :][:run], around.start)
                return
            data = memoryview(self.read(around.start, len(around)))
            for at in places:
                buffer[at * run : (at + 1) * run] = data[spans[at].start - around.start :][:run]

        deque(overlapped(fill, neighbourhoods(spans, self.gap_bytes)), 0)

    def at_once[Item, Result](self, read: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
        return overlapped(read, items)

    def pieces(self, start: int, stop: int) -> Iterator[bytearray]:
        return overlapped(lambda at: self.read(at, min(MERGED_BYTES, stop - at)), range(start, stop, MERGED_BYTES))

    @contextmanager
    def ahead(self, spans: Sequence[range]) -> Iterator[None]:
        groups = [around for around, _ in neighbourhoods(spans, self.gap_bytes)]
        before, self._ahead.spans = self._ahead.spans, [*zip(groups, self.read_spans(groups), strict=True)]
        try:
            yield
        finally:
            self._ahead.spans = before


@lru_cache(MOST_PAGES)
def _page(source: Remote, number: int) -> memoryview:
    return source.fetch(range(number * PAGE_BYTES, (number + 1) * PAGE_BYTES))


def head(url: str) -> Any:
    """What the server says of an object; None if there is none."""
    with suppress(Absent), asking(url):
        client, key = locate(url)
        return client.head(key)
    return None


def keys_under(url: str) -> Iterator[str]:
    """Of all objects in a bucket's folder and below it, from that folder on. The library follows the pages."""
    with asking(url):
        client, start = locate(url.rstrip("/") + "/")
        for page in client.list(start or None, chunk_size=1000):
            yield from (meta["path"][len(start) :] for meta in page)


class RemoteFolder(Folder):
    def __init__(self, name: str, workspace: Workspace) -> None:
        self.name, self._workspace = name.rstrip("/"), workspace

    def __reduce__(self) -> NoReturn:
        raise OnlyHere

    def open(self, key: str) -> Readable | None:
        with suppress(Absent):
            return open_object(self.place(key), self._workspace)
        return None

    def get(self, key: str) -> tuple[memoryview, Hashable] | None:
        with suppress(Absent):
            meta, data = _get(self.place(key))
            return data, version_of(meta)
        return None

    def children(self, key: str) -> list[str] | None:
        if urls.parts(self.name)[0].startswith("http"):
            return None
        with asking(url := self.place(key)):
            client, start = locate(url.rstrip("/") + "/")
            found = client.list_with_delimiter(start or None)
        return sorted(it[len(start) :] for it in (*found["common_prefixes"], *(it["path"] for it in found["objects"])))

    def at_once[Item, Result](self, read: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
        return overlapped(read, items)
