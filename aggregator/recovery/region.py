"""One region: takes work from its schedule, runs the solver on the stored observations, and stores
the result. All that it knows can be read back from the store, so a restart loses nothing."""

import logging
import math
from collections import Counter
from enum import Enum
from typing import Any, NamedTuple

from aggregator.recovery.arrivals import Arrivals
from aggregator.recovery.checkups import Checkups
from aggregator.recovery.forecaster import Forecaster
from aggregator.recovery.learning import Devices, Learning
from aggregator.recovery.region_store import RegionStore, Snapshot
from aggregator.recovery.registry import RegisteredSensor
from aggregator.recovery.results import Results
from aggregator.recovery.schedule import CONTEXT, FIT_WINDOW, Purpose, RegionSchedule, Work
from aggregator.status import GroupStatus
from aggregator.store.health import RegionHealth
from fedsense.errors import ProtocolError
from fedsense.protocol.recovery import KIND, FitAnswer, Span
from fedsense.recovery.federation import run_rounds
from fedsense.timeline.clock import Clock
from fedsense.timeline.slots import moment

log = logging.getLogger(__name__)

_LONGEST_PATIENCE = 1.0  # seconds that a closed slot waits for the updates of connected devices
_LONGEST_RUSH = 15.0  # the same, while those of a large network are still pouring in


class State(Enum):
    """What a region is doing, in the words of its status. The first that holds is its state."""

    COMPUTING = "{purpose} {slots:,} slots"
    RECEIVING = "receiving earlier readings"
    WAITING = "waiting for the first value, which can come at {next:%Y-%m-%d %H:%M:%S} UTC"
    BEHIND = "catching up"
    SILENT = "no sensor has reported since {last:%Y-%m-%d %H:%M:%S} UTC"
    CURRENT = "up to date"


class _Background(NamedTuple):
    work: Work
    snapshot: Snapshot
    learning: Learning


class Region:
    def __init__(self, store: RegionStore, clock: Clock, devices: Devices) -> None:
        self.store, self._clock, self._devices = store, clock, devices
        self.background: _Background | None = None
        """The fit or pending work that is under way."""
        patience = min(_LONGEST_PATIENCE, store.signal.step.seconds / 4)
        self._longest_wait = min(_LONGEST_RUSH, store.signal.step.seconds / 4)
        self.arrivals = Arrivals(devices, store.sensors, patience)
        self._solver, self._results = store.solver, Results(store, devices)
        self._checkups, self._forecaster = Checkups(store), Forecaster(store)
        self._fit, learnt = store.fit()
        self._latest = self._fit
        """The model of the newest slots, from which the next are tracked."""
        self._retrack_at = math.inf
        self._rounds = 0
        self._last_seconds: float | None = None

        closed, extents = self._closed(), store.extents()
        self.arrivals.newest = {sensor: last for sensor, (_, last) in extents.items()}
        origin = min((first for first, _ in extents.values()), default=None)
        tracked = store.tracked() or min(origin or closed, closed)
        self.schedule = schedule = RegionSchedule(store.signal.lag, tracked, store.longest_window)
        schedule.origin, schedule.stale = origin, True
        for span in store.pending():
            schedule.add_pending(*span)
        if origin is not None:
            recent = store.read(range(closed - FIT_WINDOW, closed))
            schedule.unlearnt = Counter(recent.counts) - Counter(learnt)
        if self._fit is not None:
            schedule.fitted_to(range(self._fit.window.start, self._fit.window.stop), learnt)

    @property
    def patience(self) -> float:
        return self.arrivals.patience

    @property
    def idle(self) -> bool:
        """Whether the series reflects every observation of every slot that has closed."""
        schedule = self.schedule
        current = schedule.tracked >= self._closed() and not schedule.stale
        return current and not (self.background or schedule.due or self._results.holds_fields)

    @property
    def silent(self) -> bool:
        return max(self.arrivals.newest.values(), default=math.inf) < self._closed() - 2

    @property
    def state(self) -> State:
        holds = {
            State.COMPUTING: self.background is not None,
            State.RECEIVING: self.arrivals.backlog > 0,
            State.WAITING: not self.arrivals.newest,
            State.BEHIND: not self.idle,
            State.SILENT: self.silent,
            State.CURRENT: True,
        }
        return next(state for state in State if holds[state])

    def arrived(self, sensor: RegisteredSensor, slots: list[int], series_from: int) -> None:
        """Note a sensor's new observations, in the transaction that stores them.

        Its series now reaches back to `series_from`. All of these are the signal's slots.
        """
        stride, now, newest = self.store.stride, self._clock.monotonic(), self.arrivals.newest
        own_slots, affected_from = {slot // stride for slot in slots}, series_from // stride
        if self.store.signal.kind_in_force == "total":  # it says what the gap before it added
            affected_from = min(affected_from, newest.get(sensor, affected_from) + 1)
        newest[sensor] = max(*own_slots, newest.get(sensor, affected_from))
        if late := self.schedule.arrived(sensor.name, own_slots, affected_from):
            self.store.add_pending([late])
            self.arrivals.came_late(now)
            self._checkups.revised(late[0])
        if self.schedule.stale:
            self._retrack_at = min(self._retrack_at, now + self.patience)

    def revise(self, first: float, stop: float) -> None:
        """Learn afresh, and compute the time from `first` to `stop` again. It writes."""
        if (origin := self.schedule.origin) is None:
            return
        step, lag = self.store.step, self.schedule.lag
        slots = max(step.slot(first) - lag, origin), step.slot(stop) + 1 + lag
        self.store.add_pending(filter(None, [self.schedule.postpone(*slots)]))
        self.store.forget_fit()
        self.schedule.outdated = True
        self._checkups.revised(slots[0])

    def receive(self, answer: FitAnswer) -> None:
        if self.background is None:
            raise ProtocolError("stale", "no round is open")
        self.background.learning.receive(answer, self._clock.monotonic())

    def tracking_wait(self, quiet_in: float) -> float:
        """Seconds until `track` is due. Other regions' updates may keep coming for `quiet_in`."""
        schedule, lag = self.schedule, self._lag()
        if lag < -2 * self.store.step.seconds:
            log.warning("The clock has gone back. %s resumes from the present.", self.store.name)
            schedule.tracked = self._closed()
            lag = self._lag()
        if lag >= 0:
            wait = max(self.patience - lag, min(quiet_in, self._longest_wait - lag))
            return wait if wait > 0 and self.arrivals.awaits(self._closed() - 1) else 0.0
        if not schedule.stale:
            return -lag
        retrack_in = self._retrack_at - self._clock.monotonic()
        return min(-lag, retrack_in) if 0 < retrack_in < math.inf else 0.0

    def track(self) -> None:
        """Give values to the slots that have closed."""
        schedule, closed, now = self.schedule, self._closed(), self._clock.monotonic()
        self._retrack_at, pending = math.inf, schedule.pending
        with self.store.writing():
            if work := schedule.track(max(closed, schedule.tracked)):
                snapshot = self.store.read(work.window)
                self._latest = self._carried(self._latest, snapshot)
                self._results.keep(work, snapshot, self._latest, self._fit, schedule.settled)
                self._rounds, self._last_seconds = self._rounds + 1, self._clock.monotonic() - now
            self.store.add_pending(set(schedule.pending) - set(pending))

    def send_tracked_fields(self) -> None:
        self._results.send_held_fields()

    def learn(self, *, may_begin: bool) -> float:
        """Take one step of a fit or of pending work, and return the seconds until the next."""
        now = self._clock.monotonic()
        if self.background is None:
            if not (may_begin and self.schedule.due and self.schedule.tracked >= self._closed()):
                return math.inf
            if not (wait := self.arrivals.late_wait(now)):
                self.background = self._begin(self.schedule.background())
            return wait
        work, snapshot, learning = self.background
        if not learning.model.finished:
            return learning.tick(now) - now
        self.background, self._rounds = None, self._rounds + learning.rounds
        self._finish(work, snapshot, learning.model)
        return 0.0

    @property
    def has_chores(self) -> bool:
        """Whether a forecast or a health check is due."""
        tracked = self.schedule.tracked
        is_due = self._forecaster.is_due(tracked) or self._checkups.is_due(tracked)
        return is_due and self.schedule.origin is not None

    def do_chores(self) -> RegionHealth | None:
        """Forecast, and take a step of assessing the sensors. The last step gives their health."""
        origin, tracked = self.schedule.origin or 0, self.schedule.tracked
        if self._forecaster.is_due(tracked):
            self._forecaster.issue(origin, tracked)
        return self._checkups.step(origin, tracked) if self._checkups.is_due(tracked) else None

    def send_field(self, sensor: RegisteredSensor, slots: Span) -> None:
        """Answer a device that lacks its owner's view of these `slots` of the signal."""
        stride, tracked = self.store.stride, self.schedule.tracked
        wanted = range(slots[0] // stride, min((slots[1] - 1) // stride + 1, tracked))
        if wanted and self._fit is not None:
            snapshot = self.store.read(
                range(wanted.start - CONTEXT, min(wanted.stop + CONTEXT, tracked))
            )
            model = self._carried(self._fit, snapshot)
            self._results.send_fields(snapshot, model, wanted, [sensor])

    def status(self) -> GroupStatus:
        step, stride, pending = self.store.step, self.store.stride, self.schedule.pending
        words: dict[str, object] = {
            "next": moment(step.start(self._closed() + 1)),
            "last": moment(step.start(max(self.arrivals.newest.values(), default=0) + 1)),
        }
        awaited: list[str] = []
        if self.background is not None:
            work, _, learning = self.background
            words |= {"purpose": work.purpose.value, "slots": len(work.window) * stride}
            awaited = sorted(set(learning.awaited.values()))
            if work.purpose is not Purpose.FIT:
                pending = [*pending, (work.stored.start, work.stored.stop)]
        return GroupStatus(
            kind=KIND,
            name=self.store.name,
            activity=self.state.value.format(**words),
            lag=None if self._fit is None else max(0.0, self._lag()),
            interval=step.seconds,
            silent=self.silent,
            pending=sum(stop - first for first, stop in pending) * stride,
            backlog=self.arrivals.backlog,
            stage="factor" if awaited else None,
            awaited=tuple(awaited),
            rounds=self._rounds,
            last_seconds=self._last_seconds,
        )

    def _closed(self) -> int:
        """The slots before this one have ended, and their grace too."""
        return self.store.step.slot(self._clock.time() - self.store.signal.grace)

    def _lag(self) -> float:
        """Seconds since the first slot with no value closed: negative while it is open."""
        ends = self.store.step.start(self.schedule.tracked + 1)
        return self._clock.time() - self.store.signal.grace - ends

    def _begin(self, work: Work) -> _Background | None:
        snapshot, outdated = self.store.read(work.window), self.schedule.outdated
        if work.purpose is Purpose.FIT:
            self.schedule.outdated = False
        if work.purpose is Purpose.REPAIR:
            model, owners = self._solver.track(self._fit, snapshot.stations, snapshot.window), {}
        elif reported := snapshot.reported:
            model, owners = (
                self._solver.start(
                    snapshot.stations,
                    snapshot.window,
                    nonnegative=self.store.signal.never_negative,
                    previous=self._fit if work.purpose is Purpose.FIT and not outdated else None,
                ),
                snapshot.unadjusted_owners,
            )
            # Nothing is made up for times that are a whole window from any reading.
            first = max(work.stored.start, reported.start - FIT_WINDOW)
            work = work._replace(
                stored=range(first, min(work.stored.stop, reported.stop + FIT_WINDOW))
            )
        else:
            with self.store.writing():
                self.store.set_pending(self.schedule.pending)
            return None
        if work.purpose is Purpose.FIT:
            self.schedule.cover(work.stored)
        learning = Learning(model, snapshot.observed, snapshot.grid, owners, self._devices)
        return _Background(work, snapshot, learning)

    def _finish(self, work: Work, snapshot: Snapshot, model: Any) -> None:
        schedule = self.schedule
        fit = model if work.purpose is Purpose.FIT else self._fit
        with self.store.writing():
            self._results.keep(work, snapshot, model, fit, schedule.settled)
            self.store.set_pending(schedule.pending)
            self.store.finalise(work.stored.stop)  # values that an older version left provisional
            if work.purpose is Purpose.FIT:
                self._fit = model
                schedule.fitted_to(work.window, snapshot.counts)
                if not schedule.outdated:
                    self.store.keep_fit(model, snapshot.counts)
        reaches_the_present = work.window.stop > schedule.settled - CONTEXT
        if work.purpose is Purpose.FIT or (work.purpose is Purpose.REPAIR and reaches_the_present):
            self._latest, schedule.stale, self._retrack_at = model, True, math.inf
        if work.purpose is not Purpose.FIT:
            self._forecaster.revised()

    def _carried(self, model: Any, snapshot: Snapshot) -> Any:
        """`model` carried to the snapshot's window. This asks nothing of any device."""
        model = self._solver.track(model, snapshot.stations, snapshot.window)
        return run_rounds(self._solver, model, snapshot.observed)[0]
