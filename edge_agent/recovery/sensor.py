"""One sensor: readings go from its source into slots, and each period gets its noise once."""

import math
import sqlite3
from collections.abc import Callable, Sequence
from itertools import compress, groupby

from edge_agent.recovery.dating import CLOCK_SLACK, Dating
from edge_agent.recovery.journal import Journal, Unsealed
from edge_agent.recovery.sums import Coverage
from edge_agent.settings import SensorProfile
from edge_agent.sources import Reading, Source
from edge_agent.timekeeper import Timekeeper
from fedsense.privacy.laplace import LaplaceNoise
from fedsense.privacy.randomness import Randomness
from fedsense.protocol.recovery import Update
from fedsense.readings.regularity import ENOUGH
from fedsense.timeline.slots import EARLIEST

_LARGEST_READING = 1e30
_MOST_POLLS = 20  # at a time, so that a long file doesn't hold up everything else


class Sensor:
    """One signal of one station on this device, from its source to its journal.

    `poll` only fills memory. The other methods write, inside the caller's transaction.
    """

    def __init__(
        self,
        profile: SensorProfile,
        open_source: Callable[[str | None], Source],
        db: sqlite3.Connection,
        timekeeper: Timekeeper,
        keep_slots: int,
        rng: Randomness,
    ) -> None:
        self.profile, self.guarantee = profile, profile.guarantee
        self.journal = Journal(db, profile.signal, profile.id, str(profile.step))
        self.least_noise = self.guarantee.least_noise if self.guarantee else 0.0
        """A value that was drawn with less, under earlier settings, is withheld."""
        self.seal_at = -math.inf
        """The true time from which there may be a period to privatise."""
        self._timekeeper, self._keep_slots = timekeeper, keep_slots
        self._noise = LaplaceNoise(profile.epsilon, rng)
        self._dating = Dating(db, self.journal.series, profile.step, timekeeper)
        is_summed = profile.kind_in_force == "amount"
        self._coverage = Coverage(db, self.journal.series, profile.step) if is_summed else None
        self.source = open_source(self.journal.bookmark)
        self.caught_up = False
        """Whether the last poll found the source with no more to give."""
        self._latest_slot: int | None = None
        self._heard_at = timekeeper.clock.monotonic()
        self._misdated_at = self._prune_at = -math.inf
        self._burst_wait = 0.0
        self._withheld = self._sparse_periods = 0

    @property
    def unsaved(self) -> bool:
        return self._dating.unsaved

    def poll(self) -> bool:
        """Take in new readings; say whether one opens a slot, and so should be saved at once.

        A slot's further readings only refine its mean, and can wait to spare the SD card.
        """
        latest, now = self._latest_slot, self._timekeeper.now()
        for _ in range(_MOST_POLLS):
            polled = self.source.poll()
            self.caught_up = not polled
            if self.caught_up:
                break
            if readings := [r for r in polled if abs(r.value) <= _LARGEST_READING]:
                self._dating.take(readings)
                self._notice_bursts(readings)
                self._heard_at = self._timekeeper.clock.monotonic()
                time = readings[-1].time or now or self._timekeeper.clock.time()
                self._latest_slot = int(time // self.profile.step.seconds)
        datable = self._dating.holding and now is not None
        return self._latest_slot != latest or datable or not self.caught_up

    def save(self) -> None:
        """Write the readings together with the source's bookmark: none is lost or read twice."""
        dated, now = (
            self._dating.release(caught_up=self.caught_up, settled=self._barred_times),
            self._timekeeper.now(),
        )
        step = self.profile.step
        if dated and now is not None:
            earliest = max(now - self._keep_slots * step.seconds, EARLIEST)
            timely = [(step.slot(t), r) for t, r in dated if earliest <= t <= now + CLOCK_SLACK]
            kept = [(slot, reading) for slot, reading in timely if slot >= self.journal.oldest]
            self.journal.add_readings(kept, self.profile.kind_in_force)
            if self._coverage:
                self._coverage.notice(time for time, _ in dated if time <= now + CLOCK_SLACK)
            self.seal_at = -math.inf
            if len(kept) < len(dated):
                self._misdated_at = self._timekeeper.clock.monotonic()
        if now is not None and now >= self._prune_at:
            self.journal.prune(self._keep_slots, step.slot(now))
            self._prune_at = now + self._keep_slots / 100 * step.seconds
        if (position := self.source.position) is not None and position != self.journal.bookmark:
            self.journal.keep_bookmark(position)
        self.journal.keep_stored()

    def seal(self, now: float) -> list[Update]:
        """Privatise and number every period that ended before the time `now`."""
        step, period = self.profile.step, self.guarantee.period if self.guarantee else 1
        unsealed, stop = self.journal.unsealed(), step.slot(now) // period * period
        self.seal_at = math.inf
        if unsealed:
            # A logger may write late, so the newest period waits for its last slot to be whole.
            newest = unsealed[-1].slot
            end = (newest // period + 1) * period
            due = (
                step.start(end) + self._burst_wait
                if newest == end - 1
                else step.start(end + period)
            )
            if now < due:
                stop = min(stop, end - period)
                self.seal_at = min(due, step.start((step.slot(now) // period + 1) * period))
        barred = self.journal.barred if self.guarantee else range(0)
        withheld = [row.slot for row in unsealed if row.slot < stop and row.slot in barred]
        ready = [row for row in unsealed if row.slot < stop and row.slot not in barred]
        shares = self._complete_sums(ready)
        periods = [
            {row.slot: row.reading / shares.get(row.slot, 1) for row in rows}
            for _, rows in groupby(
                (row for row in ready if shares.get(row.slot, 1) >= ENOUGH),
                lambda row: row.slot // period,
            )
        ]
        self._withheld += len(withheld)
        if self.guarantee and not self.guarantee.allows_parts:
            starts = [min(means) // period * period for means in periods]
            late = [self.journal.has_values(start, start + period) for start in starts]
            withheld += [slot for means in compress(periods, late) for slot in means]
            periods = [means for means, is_late in zip(periods, late, strict=True) if not is_late]
        updates = self._privatise(periods, shares)
        if updates or withheld:
            self.journal.seal(updates, withheld)
        for means in periods:
            self._sparse_periods = self._sparse_periods + 1 if 2 * len(means) <= period else 0
        return updates

    def _complete_sums(self, ready: Sequence[Unsealed]) -> dict[int, float]:
        """Mend the owner's sums that lack regular readings, and give the share that each has."""
        if self._coverage is None:
            return {}
        shares = {row.slot: self._coverage.share(row.readings) for row in ready}
        for slot, share in shares.items():
            if share < 1:
                self.journal.complete_sum(slot, share if share >= ENOUGH else None)
        return shares

    def _privatise(
        self, periods: Sequence[dict[int, float]], shares: dict[int, float]
    ) -> list[Update]:
        """An update for each period, which is given as the means of its slots.

        Scaling up a sum scales up any change in it, and so must scale up its noise as well.
        """
        if self.guarantee is None:
            return [Update(slot, mean, 0.0) for means in periods for slot, mean in means.items()]
        least = [min(shares.get(slot, 1) for slot in means) for means in periods]
        drawn = self.guarantee.privatise(
            [[share * m for m in p.values()] for p, share in zip(periods, least, strict=True)],
            self._noise,
        )
        return [
            Update.covering(list(means), value / share, scale / share)
            for means, share, (value, scale) in zip(periods, least, drawn, strict=True)
        ]

    def bar(self, first: float, stop: float) -> None:
        """Draw no noise for the time from `first` to `stop`, which may have had some already."""
        step, now = self.profile.step, self._timekeeper.now()
        barred = range(step.slot(first), step.slot(stop - 1) + 1)
        if now is not None:  # a wrong clock's values in the future are not of our readings
            barred = range(barred.start, min(barred.stop, step.slot(now)))
        if barred:
            self.journal.bar(barred.start, barred.stop)

    @property
    def _barred_times(self) -> range:
        step, barred = self.profile.step, self.journal.barred
        return range(step.start(barred.start), step.start(barred.stop))

    @property
    def kept(self) -> range:
        """The slots that this device would have on record."""
        present = (
            self.profile.step.slot(self._timekeeper.now() or self._timekeeper.clock.time()) + 1
        )
        return range(max(self.journal.oldest, present - self._keep_slots), present)

    def problems(self) -> list[str]:
        now, step = self._timekeeper.clock.monotonic(), self.profile.step.seconds
        found = []
        if now - self._heard_at > max(step, 10) and (cause := self.source.problem):
            found.append(f"its source has been silent for over a slot; {cause}")
        elif now - self._heard_at > max(3 * step, 60):
            found.append("its source has been silent for over three slots")
        if now - self._misdated_at < max(3 * step, 3600):
            found.append("it skipped readings dated in the future or before `keep_slots`")
        if self._dating.set_aside:
            found.append(
                f"{self._dating.set_aside} readings are set aside, because the device restarted "
                "before it learnt the time. If its clock was right, start once with "
                "`trust_clock: true`"
            )
        if self._withheld:
            found.append(
                f"{self._withheld} slots that it read again stay on the device. They may have had "
                "noise before its journal was lost or its name changed, and never get it twice"
            )
        if self._sparse_periods >= 3:
            found.append(
                "its source fills at most half of the slots, which at least doubles its noise. "
                "Read it more often, or choose a longer step"
            )
        return found

    def _notice_bursts(self, readings: Sequence[Reading]) -> None:
        """A logger that writes several of a slot's readings at once may still hold the last."""
        step, times = self.profile.step, [r.time for r in readings[-2:] if r.time is not None]
        burst = len(set(times)) == 2 and len({time // step.seconds for time in times}) == 1
        since_the_last = self._timekeeper.clock.monotonic() - self._heard_at
        self._burst_wait = min(1.5 * since_the_last, step.seconds) if burst else 0.0
