"""Turning what a device sends into messages, and finding a key in one."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from edge_agent.sources.source import LONGEST_LINE, Reading, SourceError
from fedsense.config.source_settings import is_json_path, json_path

Format = Literal["json", "line-protocol", "text"]

_JSON_START = re.compile(r"\{|\[\s*[-\d{\[\]\"]")  # `[INFO] ready` is text
_BARE_NAN = re.compile(r"(?<=:)\s*-?(nan|inf|ovf)(?=\s*[,}])")  # as Arduino prints a failed float


class SourceMessage(NamedTuple):
    """One thing that a source received, before readings are picked from it.

    `content` is a mapping or list to pick from, a line of text, or the reading itself.

    `time` is set where the protocol itself dates a message, as text or as a count since 1970.
    `fault` takes the place of a reading for the sensors that `content` selects.
    """

    content: object
    time: object = None
    fault: SourceError | None = None


def decode(sent: object, form: Format) -> Iterator[SourceMessage | SourceError]:
    """The messages in what a producer yields. A part that is bad costs only itself."""
    if isinstance(sent, bytes):
        sent = sent.decode("utf-8-sig", "replace")
    if isinstance(sent, SourceMessage | SourceError):
        yield sent
    elif isinstance(sent, Reading):
        yield SourceMessage(*sent)
    elif not isinstance(sent, str):
        yield SourceMessage(sent)
    elif not (text := sent.strip()):
        return
    elif form == "line-protocol":
        yield from _points(text)
    elif form == "json" and _JSON_START.match(text):
        yield from _documents(text)
    else:
        yield SourceMessage(text)


def _documents(text: str) -> list[SourceMessage | SourceError]:
    try:
        # Python's json writes a failed reading as NaN, which JSON itself doesn't allow.
        document = json.loads(_BARE_NAN.sub("null", text))
    except (ValueError, RecursionError):
        return [SourceError("skipped a message that is not valid JSON")]
    is_batch = isinstance(document, list) and all(isinstance(item, dict) for item in document)
    return [SourceMessage(item) for item in (document if is_batch else [document])]


def _points(text: str) -> Iterator[SourceMessage | SourceError]:
    from line_protocol_parser import LineFormatError, parse_line

    for line in filter(None, map(str.strip, text.split("\n"))):
        try:
            point = parse_line(line)
        except (LineFormatError, ValueError):
            yield SourceError("skipped a line that is not valid line protocol")
            continue
        if point is not None:  # or else a comment
            name, fields = point["measurement"], point["fields"]
            record = {name: fields, **point["tags"], **fields, "_measurement": name}
            yield SourceMessage(record, point["time"])


def lines(chunks: Iterable[bytes]) -> Iterator[bytes | SourceError]:
    """The lines of a stream. One that is too long is never held whole."""
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk.replace(b"\r", b"\n")).split(b"\n")
        rest = rest[: LONGEST_LINE + 1]
        yield from map(_bounded, whole)
    if rest:
        yield _bounded(rest)


def _bounded(line: bytes) -> bytes | SourceError:
    if len(line) > LONGEST_LINE:
        return SourceError(f"skipped a line of over {LONGEST_LINE:,} bytes")
    return line


def look_up(content: object, key: str) -> object:
    """The value at `key`, or None. Raises `SourceError` if a JSONPath query finds several."""
    if not is_json_path(key):
        return _by_name(content, key)
    try:
        found = json_path(key)(content) if isinstance(content, Mapping | list) else []
    except Exception:  # the library's errors may quote the document
        raise SourceError("skipped a message that its JSONPath query fails on", key) from None
    if len(found) > 1:
        raise SourceError("its JSONPath query finds several values, and must find one", key)
    return found[0] if found else None


def _by_name(record: object, key: str) -> object:
    """`SDS0X1.PM2.5` finds `{"SDS0X1": {"PM2.5": ...}}`. Letter case counts only to break ties."""
    if not isinstance(record, Mapping):
        return None
    if key in record:
        return record[key]
    key = key.lower()
    for name, value in record.items():
        name = str(name).lower()
        if name == key:
            return value
        if key.startswith(f"{name}."):
            inner = _by_name(value, key[len(name) + 1 :])
            if inner is not None:
                return inner
    return None
