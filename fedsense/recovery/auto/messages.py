"""What travels between the aggregator and a device. Values are on the warped scale."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from fedsense.arrays import Flags, Floats, Integers
from fedsense.recovery.auto.inexperience import Inexperience
from fedsense.recovery.auto.model import cycles
from fedsense.recovery.auto.warp import Warp
from fedsense.timeline.window import Window


class Shared(Struct, frozen=True, array_like=True, dict=True):
    """The part of a round's task that is the same for every sensor."""

    window: Window
    periods: tuple[float, ...]
    """Of the cycles, in seconds."""
    warp: Warp
    latents: Floats
    """(rank, slots): Q, in half precision."""
    draws: Integers
    """(draws, rank, slots): errors that Q might have, as `pack_draws` writes them."""
    draw_sizes: Floats
    volatility: Floats
    """(slots,)."""
    usual_residual_parameters: Floats
    """(3,): the region's median, for a sensor with few values to lean on."""

    @cached_property
    def design(self) -> Floats:
        """(columns, slots): what a factor multiplies. It is worked out once for all sensors."""
        return np.vstack([self.latents, cycles(self.window, self.periods)])

    @cached_property
    def errors(self) -> Floats:
        """The `draws`, unpacked."""
        return unpack_draws(self.draws, self.draw_sizes)


class Row(Struct, frozen=True, array_like=True):
    """One sensor's own part of a round's task."""

    used: Flags
    """(slots,): the values to fit."""
    factor: Floats
    """(columns,): as last fitted."""
    prior_means: Floats
    """(columns,): the factor as the sensor's neighbours predict it."""
    prior_variances: Floats


class Fit(Struct, frozen=True, array_like=True):
    """What a sensor learns from its own values."""

    factor: Floats
    """(columns,): its row of P."""
    variances: Floats
    """(columns,): of the factor's entries."""
    residual_parameters: Floats
    """(3,): see residuals.py."""


class Field(Struct, frozen=True, array_like=True):
    """What a finished model says of one sensor. The fields are those of `AutoModel`."""

    step_seconds: float
    warp: Warp
    nonnegative: bool
    zero_is_usual: bool
    residual_parameters: Floats
    spread: float
    factor_variance: float
    signal_share: float
    inexperience: Inexperience
    values: Floats
    """(slots,): the field at the sensor."""
    variances: Integers
    """(slots,): of `values`, as `pack_variances` writes them."""
    volatility: Integers
    """(slots,): likewise packed."""
    faulty: Flags
    """(slots,): where the aggregator took the value for a fault."""
    errors: Floats | None
    """(draws, slots): errors that `values` might have. Only a fit has them, not a tracked model."""


def pack_draws(draws: Floats) -> tuple[Integers, Floats]:
    """A byte for each entry, and each series' largest. Square roots keep the small ones apart."""
    sizes = np.abs(draws).max(axis=(0, 2))[:, None] + np.float32(1e-30)
    roots = np.copysign(np.sqrt(np.abs(draws) / sizes), draws)
    return np.rint(127 * roots).astype(np.int8), sizes


def unpack_draws(packed: Integers, sizes: Floats) -> Floats:
    roots = packed / 127.0
    draws: Floats = roots * np.abs(roots) * sizes
    return draws
