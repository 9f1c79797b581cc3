"""Filling a matrix of readings by running the federation, and measuring how well that works."""

from typing import NamedTuple

import numpy as np

from fedsense.arrays import Flags, Floats
from fedsense.cores import on_every_core
from fedsense.errors import InputError
from fedsense.privacy.laplace import privatise
from fedsense.privacy.randomness import Randomness
from fedsense.readings.kinds import from_plain, to_plain
from fedsense.recovery import federation
from fedsense.recovery.evidence import hold_back, runs_of
from fedsense.recovery.solver import Estimate
from fedsense.recovery.solvers import SOLVERS
from fedsense.tables.drawing import Companions, Drawing, draw_on
from fedsense.tables.lines import choose_blend, constants, straight_lines
from fedsense.tables.names import listed
from fedsense.tables.readings import Readings
from fedsense.tables.tiles import Tile, cut
from fedsense.tables.trial import HeldBack, pooled, score

_FEWEST_WITNESSES = 3  # moving sensors, which is the fewest that can outvote a constant one
_ENOUGH_RUNS = 50  # held back, for a gain of a tenth to stand out from chance
_MOST_TRIALS = 5  # bounds the time that a small table takes


class Noise(NamedTuple):
    """Noise that hides a change of `excursion` in one reading at `epsilon`, as a device adds."""

    excursion: float
    epsilon: float = 1.0


class Filling(NamedTuple):
    """One quantity, filled. Arrays are (sensors, slots)."""

    estimate: Estimate
    suspects: Flags
    held_back: HeldBack | None
    line_shares: Floats
    """(sensors,): the part that straight lines have in the estimate."""
    gains: list[tuple[list[str], float]]
    """For each region that drew on other quantities: those, best first, and the error saved."""

    @property
    def notes(self) -> list[str]:
        """How the model's own estimate was changed."""
        notes, shares = [], self.line_shares
        if self.gains:
            closest, gain = listed(self.gains[0][0][:3]), np.mean([gain for _, gain in self.gains])
            notes.append(f"other quantities, chiefly {closest}, cut the error by {gain:.0%}")
        if shares.any():
            where = "" if shares.all() else f" at {np.count_nonzero(shares)} of the sensors"
            how = "took the model's place" if shares.max() == 1 else "were blended in"
            notes.append(f"straight lines {how}{where}, since that did better in the trial")
        return notes


class FittedValues(NamedTuple):
    """The solver's estimate of one quantity, and the readings that it doubts.

    `estimate` is (3, sensors, slots). `parts` are the solver's results on the plain scale.
    """

    estimate: Floats
    suspects: Flags
    parts: list[federation.Recovery]


class Tried(NamedTuple):
    """Trials, end to end along the slots. `truth` is NaN but where it was held back."""

    truth: Floats
    estimate: Floats
    lines: Floats

    @property
    def runs(self) -> int:
        return len(set(runs_of(np.isfinite(self.truth))))


def fill_all(gathered: list[Readings], solver: str, noise: Noise | None) -> list[Filling]:
    """A filling for each of the wanted quantities, which come first."""
    wanted = [readings for readings in gathered if readings.wanted]
    if noise is not None and len(wanted) > 1:
        raise InputError("an excursion is of one quantity, so choose one with --value")
    for readings in wanted:
        check(readings, solver, noise)
    tiles = cut(wanted)
    fillings = (
        _by_tile(gathered, tiles, solver, noise) if tiles else _whole(gathered, solver, noise)
    )
    for readings, filling in zip(wanted, fillings, strict=True):
        if readings.kind == "angle" and np.nanmin(readings.grid.values) < 0:
            turns = 360 * (filling.estimate.value > 180)  # from -180 to 180, as the readings are
            for part in filling.estimate:
                part -= turns
        if len(wanted) > 1:  # nothing is known of a quantity at a sensor that lacks it and a place
            unplaced = np.array([station.latitude is None for station in readings.stations])
            for part in filling.estimate:
                part[unplaced & np.isnan(readings.grid.values).all(axis=1)] = np.nan
    return fillings


def _whole(gathered: list[Readings], solver: str, noise: Noise | None) -> list[Filling]:
    companions = Companions(gathered)
    return [fill(readings, solver, noise, companions) for readings in gathered if readings.wanted]


def _by_tile(
    gathered: list[Readings], tiles: list[Tile], solver: str, noise: Noise | None
) -> list[Filling]:
    shape = gathered[0].grid.values.shape
    joined = [
        Filling(
            Estimate(*np.empty((3, *shape))), np.empty(shape, bool), None, np.zeros(shape[0]), []
        )
        for readings in gathered
        if readings.wanted
    ]
    work = (([tile.of(readings) for readings in gathered], solver, noise) for tile in tiles)
    for tile, parts in zip(tiles, on_every_core(_whole, work, len(tiles)), strict=True):
        joined = [_with_tile(whole, tile, part) for whole, part in zip(joined, parts, strict=True)]
    return joined


def _with_tile(whole: Filling, tile: Tile, part: Filling) -> Filling:
    """Copy a tile's filling into the arrays of the `whole`."""
    pairs = zip((*whole.estimate, whole.suspects), (*part.estimate, part.suspects), strict=True)
    for large, small in pairs:
        large[tile.rows, tile.span] = small[:, tile.own]
    whole.line_shares[tile.rows] = np.maximum(whole.line_shares[tile.rows], part.line_shares)
    held_back = pooled(whole.held_back, part.held_back)
    return whole._replace(held_back=held_back, gains=whole.gains + part.gains)


def fill(readings: Readings, solver: str, noise: Noise | None, companions: Companions) -> Filling:
    """The owners' view. The same readings give the same result, unless there is `noise`."""
    raw, kind = readings.grid.values, readings.kind
    values = raw if noise is None else privatise(raw, *noise, Randomness())
    scale = 0.0 if noise is None else noise.excursion / noise.epsilon

    def trial(seed: int) -> tuple[Flags, FittedValues]:
        by_id = np.argsort([station.sensor for station in readings.stations])
        hidden = hold_back(np.isfinite(raw[by_id]), seed)[np.argsort(by_id)]  # in any column order
        shown, shared = (np.where(hidden, np.nan, own) for own in (raw, values))
        return hidden, fit(readings, shown, shared, scale, solver)

    hidden, first = trial(0)
    final = fit(readings, raw, values, scale, solver, first) if hidden.any() else first
    # With noise, a neighbour's raw readings are not the owner's to see.
    models = first.parts[0].models if first.parts and noise is None else []
    drawing = draw_on(
        companions, readings, believed(np.where(hidden, np.nan, raw), first), solver, models
    )
    tried = _tried(drawing, hidden, first, final)
    if np.isnan(tried.truth).all():
        estimate = _bounded(readings, final.estimate)
        return Filling(Estimate(*estimate), final.suspects, None, np.zeros(len(raw)), [])
    # A few runs of cells can favour straight lines by chance, and a small table is quick to refit.
    for seed in range(1, _MOST_TRIALS):
        if tried.runs >= _ENOUGH_RUNS or not choose_blend(kind, *tried).shares.any():
            break
        more = _tried(drawing, *trial(seed), final)
        tried = Tried(*(np.concatenate(pair, axis=-1) for pair in zip(tried, more, strict=True)))

    blend, scored = choose_blend(kind, *tried), np.isfinite(tried.truth)
    blended = _bounded(readings, blend.apply(kind, tried.estimate, tried.lines))
    trusted = believed(raw, final)
    estimate = blend.apply(kind, _drawn(drawing, trusted, final), straight_lines(kind, trusted))
    gains = [(list(found.others), found.gain) for *_, found in drawing.regions]
    held_back = score(kind, tried.truth[scored], blended[:, scored], tried.lines[scored])
    estimate = _bounded(readings, estimate)
    return Filling(Estimate(*estimate), final.suspects, held_back, blend.shares, gains)


def fit(
    readings: Readings,
    raw: Floats,
    values: Floats,
    noise_scale: float,
    solver: str,
    start: FittedValues | None = None,
) -> FittedValues:
    """One fit of `raw`, of which the federation sees `values`, by the rules of their kind."""
    kind, nonnegative = readings.kind, readings.nonnegative
    own = to_plain(kind, raw, nonnegative=nonnegative)
    shared = to_plain(kind, values, nonnegative=nonnegative, noise_scale=noise_scale)
    if not np.isfinite(own.parts).any():  # a total with one reading has no increase
        return FittedValues(
            np.array([straight_lines(kind, raw)] * 3), np.zeros(raw.shape, bool), []
        )
    parts = [
        federation.recover(
            own.parts[n],
            readings.stations,
            readings.grid.window,
            solver=solver,
            nonnegative=own.nonnegative,
            values=shared.parts[n],
            noise_scale=shared.noise_scale,
            previous=start.parts[n].models if start and start.parts else None,
        )
        for n in range(len(own.parts))
    ]
    estimate = from_plain(kind, [np.array(part.owner) for part in parts], raw)
    suspects = parts[0].suspects & own.screened
    # One value throughout says more of a sensor's gaps than its neighbours do, unless there are
    # enough of them to show that it is stuck.
    still = constants(raw) & (kind == "level")
    if np.sum(np.isfinite(raw).any(axis=1) & ~still) >= _FEWEST_WITNESSES:
        still &= ~suspects.any(axis=1)
    if still.any():
        level = np.nanmax(raw[still], axis=1, keepdims=True)
        estimate[:, still] += level - estimate[0, still]
        estimate[0, still] = level
    return FittedValues(estimate, suspects, parts)


def check(readings: Readings, solver: str, noise: Noise | None) -> None:
    if solver not in SOLVERS:
        raise InputError(f"there is no solver {solver!r}. They are {', '.join(SOLVERS)}")
    if noise is not None and not all(1e-6 <= number <= 1e12 for number in noise):
        raise InputError("the excursion and epsilon must be numbers from 1e-6 to 1e12")
    if not np.isfinite(readings.grid.values).any():
        of = f" of {readings.name!r}" if readings.name else ""
        causes = "".join(f"; {note}" for note in readings.notes if "as gaps" in note)
        raise InputError(f"every reading{of} is missing, so there is nothing to go on{causes}")


def _tried(drawing: Drawing, hidden: Flags, trial: FittedValues, final: FittedValues) -> Tried:
    raw = drawing.readings.grid.values
    scored = hidden & ~final.suspects & np.isfinite(trial.estimate[0])
    trusted = believed(np.where(hidden, np.nan, raw), trial)
    lines = straight_lines(drawing.readings.kind, trusted)
    return Tried(np.where(scored, raw, np.nan), _drawn(drawing, trusted, trial, hidden), lines)


def _drawn(
    drawing: Drawing, trusted: Floats, fit: FittedValues, hidden: Flags | None = None
) -> Floats:
    """The fit's estimate, corrected by the other quantities except at a constant sensor."""
    if not drawing.regions:
        return fit.estimate
    corrected = drawing.apply(trusted, fit.estimate, hidden)
    return np.where(constants(trusted)[:, None], fit.estimate, corrected)


def believed(raw: Floats, fit: FittedValues) -> Floats:
    """The readings, less those that the fit replaced, unless that leaves a sensor with none."""
    replaced = fit.suspects & (fit.estimate[0] != raw)
    return np.where(replaced & (np.isfinite(raw) & ~replaced).any(axis=1)[:, None], np.nan, raw)


def _bounded(readings: Readings, estimate: Floats) -> Floats:
    is_floored = readings.nonnegative and readings.kind != "angle"
    return np.maximum(estimate, 0) if is_floored else estimate
