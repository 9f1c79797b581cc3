"""Laplace noise on a grid, for a sensor's readings.

A reading is rounded to a grid of `excursion / GRID`, and a two-sided geometric number of grid
steps is added. Two readings at most `excursion` apart round to points at most `GRID` steps apart,
so any output is at most e^epsilon times likelier under one than under the other. The sampler
(Canonne, Kamath and Steinke, 2020, algorithm 2) uses integers only: no output is impossible and
no floating-point artefact depends on the reading.
"""

from fractions import Fraction
from math import ceil

import numpy as np

from fedsense.arrays import Flags, Floats, Integers
from fedsense.privacy.randomness import Randomness

GRID = 1024  # steps in an excursion, so rounding is a thousandth of the noise
_LARGEST = 2**52  # grid steps; readings beyond it are clamped, which moves no two apart
_STOCK = 256  # draws made ahead, since one costs nearly as much as hundreds


class LaplaceNoise:
    """Hides a change of `excursion` at `epsilon`, with noise of scale `excursion / epsilon`."""

    def __init__(self, epsilon: float, rng: Randomness) -> None:
        self._scale_in_steps = ceil(GRID / Fraction(epsilon))
        self._rng = rng
        self._stock: Integers = np.empty(0, np.int64)

    def privatise(self, readings: Floats, excursion: float | Fraction) -> Floats:
        """Add fresh noise to each finite reading. NaN stays NaN."""
        known, spacing = np.isfinite(readings), Fraction(excursion) / GRID
        steps = np.array([_round(r, spacing) for r in readings[known].tolist()], np.int64)
        values = np.full(readings.shape, np.nan)
        values[known] = (steps + self._draw(len(steps))) * float(spacing)
        return values

    def privatise_angles(self, degrees: Floats, excursion: Fraction) -> tuple[Floats, Fraction]:
        """Add noise round the circle, and also return the excursion that it hides.

        That is a little more than was asked, so that the grid closes on itself. Otherwise the grid
        point would show on which side of north a reading lay.
        """
        turn = max(1, 360 * GRID // excursion)
        spacing = Fraction(360, turn)
        steps = np.array([_round(angle, spacing) for angle in degrees.tolist()], np.int64)
        return (steps + self._draw(len(steps))) % turn * float(spacing), max(
            spacing * GRID, excursion
        )

    def _draw(self, count: int) -> Integers:
        if count > len(self._stock):
            self._stock = discrete_laplace(self._scale_in_steps, count + _STOCK, self._rng)
        drawn, self._stock = self._stock[:count], self._stock[count:].copy()
        return drawn


def privatise(readings: Floats, excursion: float, epsilon: float, rng: Randomness) -> Floats:
    """Add noise of scale `excursion / epsilon` to each finite reading. NaN stays NaN."""
    return LaplaceNoise(epsilon, rng).privatise(readings, excursion)


def _round(reading: float, spacing: Fraction) -> int:
    """floor(reading / spacing + 1/2), exactly: a float division could cross a grid point."""
    top, bottom = reading.as_integer_ratio()
    top, bottom = top * spacing.denominator, bottom * spacing.numerator
    return max(-_LARGEST, min(_LARGEST, (2 * top + bottom) // (2 * bottom)))


def discrete_laplace(scale: int, count: int, rng: Randomness) -> Integers:
    """`count` integers, each with probability proportional to exp(-|z| / scale)."""
    drawn = np.empty(0, np.int64)
    while (missing := count - len(drawn)) > 0:
        remainder = _below(scale, 2 * missing + 4, rng)
        remainder = remainder[_bernoulli_exp(remainder, scale, rng)]
        multiple = np.zeros_like(remainder)
        growing = np.arange(len(remainder))
        while growing.size:
            growing = growing[_bernoulli_exp(np.ones_like(growing), 1, rng)]
            multiple[growing] += 1
        size = remainder + scale * multiple
        negative = _below(2, len(size), rng) == 1
        drawn = np.append(drawn, np.where(negative, -size, size)[~negative | (size > 0)])
    return drawn[:count]


def _bernoulli_exp(numerators: Integers, denominator: int, rng: Randomness) -> Flags:
    """True with probability exp(-numerator / denominator), for ratios from 0 to 1."""
    outcome = np.zeros(len(numerators), bool)
    undecided, term = np.arange(len(numerators)), 1
    while undecided.size:
        outcome[undecided] = term % 2 == 1
        undecided = undecided[
            _below(denominator * term, len(undecided), rng) < numerators[undecided]
        ]
        term += 1
    return outcome


def _below(bound: int, count: int, rng: Randomness) -> Integers:
    """`count` integers, exactly uniform from 0 to `bound` - 1."""
    words = rng.words(count) >> np.uint64(1)
    while (uneven := words >= np.uint64(2**63 - 2**63 % bound)).any():
        words[uneven] = rng.words(int(uneven.sum())) >> np.uint64(1)
    return (words % np.uint64(bound)).astype(np.int64)
