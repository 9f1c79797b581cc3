"""Following the lines of a file that is appended to and rotated, across restarts.

A bookmark knows its place by the content of a line, not by a name or an inode, so it is found
again after a rename, a copy and truncation, compression, or an edit higher up. Where the file
has been written anew, it is read from the top, and its reader is told so.
"""

import gzip
import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from hashlib import blake2b
from io import BufferedIOBase
from pathlib import Path

import msgspec

from edge_agent.sources.source import BATCH, LONGEST_LINE, SourceError


class Bookmark(msgspec.Struct, frozen=True):
    """A line, by its offset and digest, and when its file was last written, in nanoseconds."""

    offset: int
    digest: str
    modified: int


class Jump(Enum):
    """Comes among the lines, where the next doesn't simply follow the last."""

    TO_TOP = auto()  # of a file that may repeat lines already given
    TO_BOOKMARK = auto()  # the next line is the one after it


class FileFollower:
    def __init__(self, path: Path, bookmark: Bookmark | None) -> None:
        self._path, self.bookmark = path, bookmark
        self._file: BufferedIOBase | None = None
        self._offset, self._line = 0, b""  # the last line read, and where it starts
        self._copies: list[int] | None = None  # as they were when it opened, until it has a mark
        self.at_end = False  # the last call of `lines` gave all that there were
        self.unfinished = False  # the file ends in a line that has no end yet
        self._seeking = False  # it went to the top, and has neither met nor moved the bookmark

    def lines(self) -> Iterator[bytes | Jump]:
        """The whole lines that are new, `BATCH` at most."""
        self.at_end = False
        if not self._in_place():
            yield self._resume()
        elif self._seeking and self._go_to_bookmark():  # the file was caught empty or half written
            yield Jump.TO_BOOKMARK
        # Looked for before reading, or the old file's last lines could slip in between.
        later = self._later()
        for _ in range(BATCH):
            assert self._file is not None
            start, line = self._file.tell(), _read_line(self._file)
            if line.endswith((b"\n", b"\r")) or len(line) == LONGEST_LINE or (line and later != []):
                is_remainder = len(self._line) == LONGEST_LINE and self._line.strip(b"\0")
                self._offset, self._line = start, line
                if self._seeking and self._is_bookmarked(line):
                    self._seeking = False
                    yield Jump.TO_BOOKMARK
                elif not is_remainder and len(line) < LONGEST_LINE:
                    yield line
            elif later is None:
                yield self._resume()
                later = self._later()
            elif later:
                self._open(later.pop(0))
            else:
                self.at_end, self.unfinished = True, bool(line.strip())
                return

    def peek(self, size: int) -> list[bytes]:
        """The whole lines in the next `size` bytes of the open file, which stay to be read."""
        assert self._file is not None
        place, coming = self._file.tell(), self._file.read(size)
        self._file.seek(place)
        return [line for line in coming.splitlines(keepends=True) if line.endswith((b"\n", b"\r"))]

    def mark(self) -> None:
        """Move the bookmark to the line just given, which should be unlike any other."""
        assert self._file is not None
        modified = os.fstat(self._file.fileno()).st_mtime_ns
        self.bookmark = Bookmark(self._offset, _digest(self._line), modified)
        self._copies, self._seeking = None, False

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None

    def _in_place(self) -> bool:
        """Go to the end of the last line read, unless the file no longer holds it."""
        if self._file is None:
            return False
        if isinstance(self._file, gzip.GzipFile):
            return True
        # An empty file or a header looks the same after truncation. A new copy gives it away.
        if self._copies is not None and self._is_live() and self._copies != self._copy_times():
            return False
        self._file.seek(0, os.SEEK_END)  # drops what was read ahead, which may be out of date
        self._file.seek(self._offset)
        return self._file.read(len(self._line)) == self._line

    def _copy_times(self) -> list[int]:
        return [file.stat().st_mtime_ns for file in _family(self._path) if file != self._path]

    def _is_live(self) -> bool:
        assert self._file is not None
        ours = os.fstat(self._file.fileno())
        return self._path.exists() and os.path.samestat(ours, self._path.stat())

    def _open(self, path: Path) -> BufferedIOBase:
        self.close()
        self._copies = self._copy_times() if path == self._path else None
        self._file = gzip.open(path) if path.suffix == ".gz" else path.open("rb")  # noqa: SIM115
        self._offset, self._line = 0, b""
        return self._file

    def _resume(self) -> Jump:
        files = _family(self._path)
        if not files:
            raise SourceError("waiting for the file to appear")
        if self.bookmark is None:
            first = files[0] if "*" in self._path.name else files[-1]
            self._open(first)
            self.bookmark = Bookmark(0, "", first.stat().st_mtime_ns - 1)
            return Jump.TO_TOP
        for path in reversed(files):
            self._open(path)
            if self._go_to_bookmark():
                return Jump.TO_BOOKMARK
        # If the line has moved up, old rows were dropped. If down, new ones may be above it.
        file = self._open(files[-1])
        while file.tell() < self.bookmark.offset and (line := _read_line(file)):
            if self._is_bookmarked(line):
                self._offset, self._line, self._seeking = file.tell() - len(line), line, False
                return Jump.TO_BOOKMARK
        self.close()
        if not (newer := self._newer(files, self.bookmark.modified)):
            raise SourceError("waiting for the file to appear")
        self._open(newer[0])
        self._seeking = True
        return Jump.TO_TOP

    def _go_to_bookmark(self) -> bool:
        """Stay in place unless the open file has the bookmarked line where it was."""
        assert self._file is not None
        assert self.bookmark is not None
        place = self._file.tell()
        self._file.seek(self.bookmark.offset)
        if self._is_bookmarked(line := _read_line(self._file)):
            self._offset, self._line, self._seeking = self.bookmark.offset, line, False
            return True
        self._file.seek(place)
        return False

    def _is_bookmarked(self, line: bytes) -> bool:
        return self.bookmark is not None and _digest(line) == self.bookmark.digest

    def _later(self) -> list[Path] | None:
        """The files that come after the open one. None if it has gone and others have come."""
        if self._file is None or self._is_live():
            return []
        ours, files = os.fstat(self._file.fileno()), _family(self._path)
        places = [n for n, file in enumerate(files) if os.path.samestat(ours, file.stat())]
        later = files[places[0] + 1 :] if places else self._newer(files, ours.st_mtime_ns)
        # A writer keeps to the renamed file until it has been told, so an empty one is not next.
        later = [file for file in later if file.stat().st_size]
        return later if places or not later else None

    def _newer(self, files: list[Path], modified: int) -> list[Path]:
        return [file for file in files if file == self._path or file.stat().st_mtime_ns > modified]


def _read_line(file: BufferedIOBase) -> bytes:
    """A line may end with a carriage return alone, as some loggers' do."""
    read = file.readline(LONGEST_LINE)
    line = read.splitlines(keepends=True)[0] if read else b""
    if len(line) < len(read):
        file.seek(len(line) - len(read), os.SEEK_CUR)
    return line


def _family(path: Path) -> list[Path]:
    """The file and its rotated copies, or the files that match a `*`, oldest first."""
    if "*" in path.name:
        return sorted(path.parent.glob(path.name))
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    date = r"[._-]\d{4}-?\d\d-?\d\d[\dT_:-]*"
    rotated = re.compile(rf"({name}(\.\d+|\.old|{date})|{stem}(\.\d+|{date}){suffix})(\.gz)?")
    copies = [file for file in path.parent.iterdir() if rotated.fullmatch(file.name)]
    # While a copy is being compressed, both it and a part of its .gz exist.
    copies = [c for c in copies if c.suffix != ".gz" or c.with_suffix("") not in copies]
    copies.sort(key=lambda copy: _age(copy.name.removeprefix(path.stem)))
    return [*copies, path] if path.exists() else copies


def _age(ending: str) -> tuple[int, str]:
    """Dates rise and logrotate's numbers fall. Files' own times depend on a clock that jumps."""
    number = re.search(r"\.(\d{1,3})(\.|$)", ending)
    return -int(number[1]) if number else 0, ending


def _digest(line: bytes) -> str:
    return blake2b(line.rstrip(), digest_size=8).hexdigest()
