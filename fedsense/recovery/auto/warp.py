"""The change of scale that makes readings dimensionless and, where they are skewed, less so."""

import numpy as np
from msgspec import Struct

from fedsense.arrays import Floats
from fedsense.recovery.solver import Estimate

Z90 = 1.645
"""Standard deviations from the middle of a normal distribution to the end of its 90% interval."""

_POWERS = (1.0, 0.85, 0.7, 0.55, 0.4)  # tried in turn, until the values are symmetric
_LARGEST = 1e4  # of a warped value, so that its square is safe in single precision


class Warp(Struct, frozen=True, array_like=True):
    """z = (bend(y) - centre) / spread.

    `bend` is Box and Cox's power curve above 0 and its tangent below, where noisy values may fall.
    `knee`, in the readings' unit, is about where it starts to curve.
    """

    power: float = 1.0
    knee: float = 1.0
    centre: float = 0.0
    spread: float = 1.0

    def apply(self, readings: Floats) -> Floats:
        bent = np.clip(readings, -1e30, 1e30) / self.knee
        if self.power != 1:
            curve = (_power(1 + np.maximum(bent, 0), self.power) - 1) / self.power
            bent = np.minimum(bent, 0) + curve
        warped: Floats = np.clip((bent - self.centre) / self.spread, -_LARGEST, _LARGEST)
        return warped

    def undo(self, warped: Floats) -> Floats:
        bent = self.centre + self.spread * warped
        if self.power != 1:
            curve = _power(1 + self.power * np.maximum(bent, 0), 1 / self.power) - 1
            bent = np.minimum(bent, 0) + curve
        return self.knee * bent

    def estimate(self, warped: Floats, variance: Floats) -> Estimate:
        """In the readings' unit, from a normal distribution on the warped scale."""
        margin = Z90 * np.sqrt(variance)
        return Estimate(*map(self.undo, (warped, warped - margin, warped + margin)))

    def slope(self, warped: Floats) -> Floats:
        """How fast the warped value changes with the reading, near `warped`."""
        bent = np.maximum(self.centre + self.spread * warped, 0)
        slope: Floats = (1 + self.power * bent) ** (1 - 1 / self.power) / (self.knee * self.spread)
        return slope

    def noise_variance(self, warped: Floats, noise_scale: float | Floats) -> Floats:
        """The variance, once warped, of Laplace noise added to readings near `warped`."""
        if not np.any(noise_scale):
            return np.zeros(warped.shape)
        variance: Floats = 2 * np.minimum(noise_scale * self.slope(warped), _LARGEST) ** 2
        return variance

    def spreads(self, summaries: Floats) -> Floats:
        """(sensors,): a standard deviation for each of the `summarise`d sensors, once warped."""
        low, middle, high = self.apply(summaries).T
        widths: Floats = np.where((low < middle) & (middle < high), 0.5, 1) * (high - low) / Z90
        return widths


def _power(base: Floats, exponent: float) -> Floats:
    """A third faster than NumPy's own, which is exact to the last digit."""
    return np.exp(exponent * np.log(base))


def quantile(values: Floats, share: float) -> Floats:
    """Along the first axis, by nearest rank. NumPy's own loads more than a device has room for."""
    at = int(share * (len(values) - 1) + 0.5)
    found: Floats = np.partition(values, at, axis=0)[at]
    return found


def summarise(values: Floats) -> Floats:
    """(3,): a low value, the median and a high value, in the way of the 5th and 95th percentiles.

    The ends leave out values equal to the median, so that a mostly dry rain gauge has a spread,
    and values very far from it, so that error codes don't pass for one.
    """
    ordered = np.sort(values)
    middle = ordered[len(ordered) // 2]
    distances = np.abs(ordered - middle)
    if distances.any():
        ordered = ordered[distances <= 15 * quantile(distances[distances > 0], 0.5)]
    below, above = ordered[ordered < middle], ordered[ordered > middle]
    low = below[(len(below) + 5) // 10] if below.size else middle
    high = above[-1 - (len(above) + 5) // 10] if above.size else middle
    return np.array([low, middle, high])


def choose_warp(summaries: Floats, noise_scale: float, nonnegative: bool) -> Warp:
    """The warp under which the typical sensor is most nearly symmetric, centred and of spread 1."""
    typical = np.median(summaries, axis=0)
    # Curving within the reach of the noise would bias the noisy values.
    size = float(np.abs(typical).max() or np.abs(summaries).max()) or 1.0
    knee = max(0.05 * size + 3 * noise_scale, 1e-30)
    warp = Warp(1.0, knee)
    for power in _POWERS if nonnegative else ():
        warp = Warp(power, knee)
        low, middle, high = warp.apply(typical)
        if high - middle <= 1.1 * (middle - low):
            break
    middles, spreads = warp.apply(summaries[:, 1]), warp.spreads(summaries)
    centre = float(np.median(middles))
    # A short or still window shows little of the spread to come; the sensors' differences hint.
    between = float(np.median(np.abs(middles - centre)))
    within = float(np.median(spreads[spreads > 0])) if 4 * (spreads > 0).sum() > len(spreads) else 0
    return Warp(warp.power, knee, centre, max(within, 0.1 * between) if within else between or 1.0)
