"""Smoothness in time: the latent series follow a vector autoregression of order two.

    Q_t = transition @ [Q_{t-1}, Q_{t-2}] + shock_t,    shock_t ~ N(0, pace_t * shocks)

`pace` (slots,) lets a front or a rush hour move the field faster than a still night does.
Series are (..., rank, slots).
"""

from functools import cached_property

import numpy as np
from msgspec import Struct

from fedsense.arrays import Floats

_SHRINKAGE = 2.0  # slots per series for which the series are taken to be independent


class Dynamics(Struct, frozen=True, dict=True):
    transition: Floats
    """(rank, 2 * rank)."""
    shocks: Floats
    """(rank, rank)."""

    @classmethod
    def initial(cls, rank: int) -> "Dynamics":
        """Independent, persistent series of variance 1."""
        return cls(0.95 * np.eye(rank, 2 * rank), 0.1 * np.eye(rank))

    @cached_property
    def _shock_precision(self) -> Floats:
        return np.linalg.inv(self.shocks)

    def surprises(self, series: Floats, history: Floats | None = None) -> Floats:
        """Each slot less its forecast. `history` (rank, 2) precedes the series; by default, 0."""
        return series - self.transition @ _lagged(series, history)

    def precision_times(
        self, series: Floats, pace: Floats, history: Floats | None = None
    ) -> Floats:
        """The gradient of minus the log prior at `series` (rank, slots)."""
        rank = len(series)
        weighed: Floats = self._shock_precision @ self.surprises(series, history) / pace
        back = self.transition.T @ weighed
        weighed[:, :-1] -= back[:rank, 1:]
        weighed[:, :-2] -= back[rank:, 2:]
        return weighed

    def forecast(self, history: Floats, slots: int) -> Floats:
        """(rank, slots): the expected series after `history` (rank, 2)."""
        series = np.hstack([history, np.zeros((len(history), slots))])
        for at in range(slots):
            series[:, at + 2] = self.transition @ np.concatenate([series[:, at + 1], series[:, at]])
        return series[:, 2:]

    def precision_blocks(self) -> Floats:
        """(3, 3 * rank, rank): what a shock of pace 1, [0], [1] or [2] slots later adds to a slot's
        column of the prior precision, from the diagonal down."""
        rank = len(self.shocks)
        surprise = np.hstack([-self.transition[:, rank:], -self.transition[:, :rank], np.eye(rank)])
        joint = np.pad(surprise.T @ np.linalg.solve(self.shocks, surprise), ((0, 2 * rank), (0, 0)))
        return np.array([joint[at : at + 3 * rank, at : at + rank] for at in (2 * rank, rank, 0)])

    def measure_pace(self, latents: Floats, draws: Floats, history: Floats) -> Floats:
        """(slots,): the local size of the shocks, from Q and draws of its error."""
        whiten = np.linalg.inv(np.linalg.cholesky(self.shocks))
        sizes = ((whiten @ self.surprises(latents, history)) ** 2).sum(axis=0)
        sizes += ((whiten @ self.surprises(draws)) ** 2).sum(axis=1).mean(axis=0)
        counted = np.arange(len(sizes)) >= 2
        pace = (blur(sizes * counted, 2) + 6) / (blur(len(latents) * 1.0 * counted, 2) + 6)
        return np.clip(pace, 1e-2, 1e3)


def fit_dynamics(latents: Floats, draws: Floats, pace: Floats) -> Dynamics:
    """Weighted least squares on Q and draws of its error, shrunk toward independent series."""
    rank, slots = latents.shape
    series = np.concatenate([latents[None], draws / np.sqrt(len(draws))])
    stacked = np.concatenate([series, _lagged(series)], axis=1)[..., 2:]
    # A few imagined slots of the initial dynamics keep the shortest window well posed.
    imagined = np.kron(0.95 ** np.abs(np.subtract.outer(range(3), range(3))), np.eye(rank))
    moments = (stacked / pace[2:] @ stacked.swapaxes(1, 2)).sum(axis=0) + imagined * min(
        3, 100 / slots
    )
    count = max(slots - 2, 0) + min(3, 100 / slots)
    across, past = moments[:rank, rank:], moments[rank:, rank:]
    own = np.tile(np.eye(rank), 2)
    independent = np.linalg.solve(past * (own.T @ own), (across * own).T).T
    ridge = np.diag(past) / count * _SHRINKAGE * rank
    transition = np.linalg.solve(past + np.diag(ridge), (across + independent * ridge).T).T
    growth = np.abs(np.linalg.eigvals(np.vstack([transition, np.eye(rank, 2 * rank)]))).max()
    transition *= np.repeat(min(1, 0.9995 / max(growth, 1e-9)) ** np.array([1, 2]), rank)
    surprise = np.hstack([np.eye(rank), -transition])
    shocks = surprise @ moments @ surprise.T / count
    shrunk = _SHRINKAGE * rank / (count + _SHRINKAGE * rank)
    shocks = (1 - shrunk) * shocks + np.diag(shrunk * np.diag(shocks) + 1e-5 * shocks.max())
    return Dynamics(transition.astype(np.float32), ((shocks + shocks.T) / 2).astype(np.float32))


def blur(series: Floats, width: float) -> Floats:
    """The sum of nearby slots, with weights that fall from 1 by a factor e every `width` slots."""
    reach = int(5 * width)
    kernel = np.exp(-np.abs(np.arange(-reach, reach + 1)) / width)
    return np.convolve(series, kernel)[reach : reach + len(series)]


def _lagged(series: Floats, history: Floats | None = None) -> Floats:
    """(..., 2 * rank, slots): the series one slot earlier, above the series two slots earlier."""
    before = np.zeros((*series.shape[:-1], 2)) if history is None else history
    padded = np.concatenate([before, series], axis=-1)
    return np.concatenate([padded[..., 1:-1], padded[..., :-2]], axis=-2)
