"""Particle counters that send binary frames on a serial port: the PMS5003 and the SDS011.

The layouts and commands are those of Plantower's PMS5003 manual (version 2.3) and Nova Fitness's
Laser Dust Sensor Control Protocol (version 1.3). No command here changes a stored setting.
"""

import re
import struct
import time
from collections.abc import Callable, Iterator
from functools import partial
from threading import Event
from typing import NamedTuple

from edge_agent.sources.feed import Feed
from edge_agent.sources.messages import SourceMessage
from edge_agent.sources.serial_line import chunks, open_port
from edge_agent.sources.source import SourceError
from fedsense.config.source_settings import Pms5003Settings, Sds011Settings

QUIET = 3.0  # seconds. Left to itself, a PMS5003 sends at least every 2.3 s and an SDS011 every 1.5
_BAUD = 9600
_LONGEST_NOISE = 200  # bytes with no frame among them, which is five of the longest


class Instrument(NamedTuple):
    """How one model of particle counter frames its readings.

    `length` takes what `start` matched. `read` gives a frame's values, or None if it is bad.
    """

    start: re.Pattern[bytes]
    length: Callable[[bytes], int]
    read: Callable[[bytes], tuple[float, ...] | None]
    wake: bytes
    ask: bytes


def _read_pms5003(frame: bytes) -> tuple[float, ...] | None:
    _, _, *words, checksum = struct.unpack(f">{len(frame) // 2}H", frame)
    if sum(frame[:-2]) != checksum:
        return None
    return tuple(words if len(frame) >= 32 else words[:6])  # a PMS3003 has no counts


def _read_sds011(frame: bytes) -> tuple[float, ...] | None:
    _, pm25, pm10, _, checksum, tail = struct.unpack("<4H2B", frame)
    if sum(frame[2:8]) % 256 != checksum or tail != 0xAB:
        return None
    return pm25 / 10, pm10 / 10


PMS5003 = Instrument(
    re.compile(b"BM\0[\x14\x1c\x24]"),  # then 20, 28 or 36 bytes, by model
    lambda start: 4 + start[3],
    _read_pms5003,
    wake=bytes.fromhex("424d e4 0001 0174"),
    ask=bytes.fromhex("424d e2 0000 0171"),
)
SDS011 = Instrument(
    re.compile(b"\xaa\xc0"),
    lambda _: 10,
    _read_sds011,
    wake=bytes.fromhex("aab4 06 0101 00000000000000000000 ffff 06 ab"),
    ask=bytes.fromhex("aab4 04 0000 00000000000000000000 ffff 02 ab"),
)


class Framer:
    """Finds whole frames in a stream that may start anywhere, and lose or gain bytes."""

    def __init__(self, model: Instrument) -> None:
        self._model, self._buffer, self._noise = model, b"", 0

    def frames(self, chunk: bytes) -> Iterator[tuple[float, ...] | SourceError]:
        self._buffer += chunk
        self._noise += len(chunk)
        while start := self._model.start.search(self._buffer):
            length, self._buffer = self._model.length(start[0]), self._buffer[start.start() :]
            if len(self._buffer) < length:
                return
            values = self._model.read(self._buffer[:length])
            # A frame that was cut short has the next one inside it.
            self._buffer, self._noise = self._buffer[length if values else 1 :], 0
            yield values or SourceError(
                "skipped a frame that failed its checksum. Check the wiring"
            )
        self._buffer = self._buffer[-3:]  # may be part of a start
        if self._noise > _LONGEST_NOISE:
            self._noise = 0
            yield SourceError("what arrives has no frames in it. Is it another kind of sensor?")


def feed(settings: Pms5003Settings | Sds011Settings) -> Feed:
    return Feed(str(settings.port), partial(_messages, settings), settings.type)


def _messages(
    settings: Pms5003Settings | Sds011Settings, stop: Event
) -> Iterator[SourceMessage | SourceError | None]:
    """Other software often leaves a sensor asleep, or answering only when asked."""
    model = PMS5003 if isinstance(settings, Pms5003Settings) else SDS011
    framer, ask_at = Framer(model), time.monotonic() + QUIET
    with open_port(settings.port, _BAUD) as port:
        port.write(model.wake)  # only once, so an SDS011 keeps the working period that it was given
        yield None
        for chunk in chunks(port, stop):
            for frame in framer.frames(chunk):
                ask_at = time.monotonic() + QUIET
                if isinstance(frame, SourceError):
                    yield frame
                else:
                    yield SourceMessage(dict(zip(settings.measures, frame, strict=False)))
            if time.monotonic() >= ask_at:
                port.write(model.ask)
                ask_at = time.monotonic() + QUIET
