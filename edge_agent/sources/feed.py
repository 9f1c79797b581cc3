"""A device read on a thread of its own, whose messages any number of sensors may share."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import ClassVar

from edge_agent.sources.messages import Format, SourceMessage, decode, look_up
from edge_agent.sources.picking import ONLY_GAPS, Picker
from edge_agent.sources.source import BATCH, Complaints, Reading, SourceError
from fedsense.timeline.slots import Step

RETRY = 2.0  # seconds before a stream that failed is opened again
WAKE = 0.1  # seconds for which a producer may wait before it looks at `stop`

Producer = Callable[[threading.Event], Iterable[object]]
"""Yields bytes, `SourceMessage`s or values; a `SourceError` for trouble that it can carry on after;
and None to say that the device works, though it has sent nothing."""


class Feed:
    """Runs `produce(stop)` `every` so often, or else without end, and hands out its messages.

    Sensors whose feeds have the same `name`, `identity` and `every` share the first of them.
    """

    _open: ClassVar[dict[Hashable, "Feed"]] = {}

    def __init__(
        self, name: str, produce: Producer, identity: Hashable = None, every: Step | None = None
    ) -> None:
        self._key, self._produce = (name, identity, every), produce
        self._period = RETRY if every is None else every.seconds
        self.complaints = Complaints(name)
        self.failure: str | None = None
        """What went wrong after the last good message."""
        self.has_delivered = False
        self.taps: set[Tap] = set()
        self._routes: dict[Format, _Routes] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def tap(self, picker: Picker) -> "Tap":
        feed, settings = self._open.setdefault(self._key, self), picker.settings
        feed.taps.add(tap := Tap(feed, picker))
        form: Format = settings.format if settings.pattern is None else "text"
        feed._routes.setdefault(form, _Routes()).add(tap)
        return tap

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def leave(self, tap: "Tap") -> None:
        self.taps.discard(tap)
        if not self.taps and not self._stop.is_set():
            del self._open[self._key]
            self._stop.set()
            if self._thread.is_alive():
                self._thread.join(timeout=1)

    def _run(self) -> None:
        began = time.monotonic()
        while not self._stop.is_set():
            try:
                for sent in self._produce(self._stop):
                    self._deliver(sent)
                    if self._stop.is_set():
                        return
            except (SourceError, OSError) as error:
                self.failure = self.complaints.add(error)
            except Exception as error:  # the thread must live on, and the text may quote a reading
                self.failure = self.complaints.add(
                    SourceError(f"failed with {type(error).__name__}")
                )
            self._stop.wait(self._period - (time.monotonic() - began) % self._period)

    def _deliver(self, sent: object) -> None:
        if sent is None:
            self.failure = None
            return
        for form, routes in list(self._routes.items()):
            for message in decode(sent, form):
                if isinstance(message, SourceError):
                    self.failure = self.complaints.add(message)
                    continue
                self.failure, self.has_delivered = None, True
                for tap in routes.taps_for(message):
                    # Waiting holds back a fast writer: nothing is dropped, and memory is bounded.
                    while tap.full and tap in self.taps:
                        self._stop.wait(WAKE / 10)
                    tap.offer(message)


class _Routes:
    """Finds a message's taps by the first entry of their selectors, so a hub's size is no cost."""

    def __init__(self) -> None:
        self._unselective: list[Tap] = []
        self._by_value: dict[str, dict[str, list[Tap]]] = {}

    def add(self, tap: "Tap") -> None:
        if not tap.picker.selector or tap.picker.settings.pattern is not None:
            self._unselective.append(tap)
            return
        key, value = next(iter(tap.picker.selector.items()))
        self._by_value.setdefault(key, {}).setdefault(value, []).append(tap)

    def taps_for(self, message: SourceMessage) -> Iterator["Tap"]:
        yield from self._unselective
        for key, taps in list(self._by_value.items()):
            if len(taps) == 1:  # a lone sensor sees every message, and logs it if none is its own
                yield from next(iter(taps.values()))
                continue
            with suppress(SourceError):  # a message that names several stations is no one's
                yield from taps.get(str(look_up(message.content, key)), ())


class Tap:
    """One sensor's `Source` on a feed."""

    position = None

    def __init__(self, feed: Feed, picker: Picker) -> None:
        self._feed, self.picker = feed, picker
        self._waiting: list[Reading] = []
        self._recent: dict[Reading, None] = {}  # oldest first
        self._trouble: str | None = None

    @property
    def problem(self) -> str | None:
        problem = self._feed.failure or self._trouble
        if problem is None and not self.picker.has_seen_key:
            heard = self._feed.has_delivered
            problem = self.picker.not_yet_seen().problem if heard else "nothing has arrived yet"
        return problem and f"{self.picker.settings.type}: {problem}"

    @property
    def full(self) -> bool:
        return len(self._waiting) >= BATCH

    def offer(self, message: SourceMessage) -> None:
        try:
            if (value := self.picker.value_in(message)) is None:
                if not self.picker.has_seen_key:
                    raise self.picker.not_yet_seen()
                return
            reading = self.picker.reading(value, message)
        except SourceError as error:
            self._trouble = self._feed.complaints.add(error)
            return
        self._trouble = None if reading else ONLY_GAPS
        if reading is None or reading in self._recent:
            return
        self._waiting.append(reading)
        if reading.time is not None:
            self._recent[reading] = None
            if len(self._recent) > self.picker.settings.repeats:
                del self._recent[next(iter(self._recent))]

    def poll(self) -> list[Reading]:
        self._feed.start()
        taken = self._waiting[:]
        del self._waiting[: len(taken)]  # the feed's thread may have added more since
        return taken

    def close(self) -> None:
        self._feed.leave(self)
