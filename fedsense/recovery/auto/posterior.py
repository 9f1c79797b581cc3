"""What the aggregator knows of Q (rank, slots), given every sensor's factor and residual process.

The posterior is Gaussian, with precision

    H = sum over sensors of P_i P_i^T (x) C_i^-1  +  the precision of the dynamics

Keeping only the residuals' links between neighbouring slots gives a banded matrix close to H. Its
Cholesky factor yields draws of Q's error, and steers conjugate gradients to the exact solution in a
few steps.

Only the dynamics link slots that are two apart, always by a multiple of one matrix. In the basis
that makes that matrix nearly triangular, the band is a third narrower, and takes half the work.
"""

import numpy as np

from fedsense.arrays import Floats
from fedsense.recovery.auto.dynamics import Dynamics
from fedsense.recovery.auto.residuals import Residuals
from fedsense.recovery.lapack import lapack

_SOLVED = 1e-6  # the squared distance left, in posterior standard deviations


class Posterior:
    """What the values say of a model's field.

    `loadings` (sensors, rank) are the part of P that multiplies Q, known to `variances`.
    """

    def __init__(
        self,
        loadings: Floats,
        variances: Floats,
        residuals: Residuals,
        dynamics: Dynamics,
        pace: Floats,
    ) -> None:
        self._loadings = loadings
        self._dynamics, self._pace = dynamics, pace
        self.information, links = residuals.band()
        # An uncertain loading makes a large Q less plausible (the variational correction).
        self._caution = variances.T @ self.information, (variances.T @ links)[:, :-1]
        rank, prior = loadings.shape[1], dynamics.precision_blocks()
        self._basis = _hessenberg_basis(prior[2, 2 * rank :])
        turned = (self._basis.T @ prior.reshape(-1, rank, rank) @ self._basis).reshape(prior.shape)
        terms = np.concatenate([_sensor_terms(loadings, variances, self._basis), _banded(turned)])
        later = np.append(1 / pace, [0, 0])
        weights = np.vstack([self.information, links, later[:-2], later[1:-1], later[2:]])
        band = (weights.T @ terms).reshape(len(pace) * rank, -1)
        band[:, 0] *= 1 + 1e-9
        self._root = lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)[0]

    def _penalty(self, latents: Floats, history: Floats | None = None) -> Floats:
        """The gradient, at `latents`, of the terms of the loss that hold no values."""
        within, onward = self._caution
        gradient = self._dynamics.precision_times(latents, self._pace, history) + within * latents
        gradient[:, 1:] += onward * latents[:, :-1]
        gradient[:, :-1] += onward * latents[:, 1:]
        return gradient

    def solve(
        self, targets: Floats, latents: Floats, history: Floats, residuals: Residuals, steps: int
    ) -> Floats:
        """The Q that best explains `targets` (sensors, slots), in at most `steps` from `latents`.

        The `residuals` may weigh the values a little otherwise than those that made the band.
        """
        gradient = self._loadings.T @ residuals.weigh(targets - self._loadings @ latents)
        gradient -= self._penalty(latents, history)
        solution, direction, previous = latents, np.zeros(gradient.shape), 1.0
        for _ in range(steps):
            guess = lapack.dpbtrs(self._root, (gradient.T @ self._basis).ravel(), lower=True)[0]
            guess = self._basis @ guess.reshape(gradient.T.shape).T
            if not (size := float((guess * gradient).sum())) > _SOLVED:
                break
            direction, previous = guess + size / previous * direction, size
            pull = self._loadings.T @ residuals.weigh(self._loadings @ direction)
            pull += self._penalty(direction)
            length = size / (direction * pull).sum()
            solution, gradient = solution + length * direction, gradient - length * pull
        return solution

    def draw(self, count: int, seed: int) -> Floats:
        """(count, rank, slots): errors that Q might have. They integrate; they hide nothing."""
        shape = count, len(self._pace), self._loadings.shape[1]
        signs = 2.0 * np.random.default_rng(seed).integers(2, size=shape, dtype=np.int8) - 1
        draws: Floats = lapack.dtbtrs(self._root, signs.reshape(count, -1).T, "L", "T")[0]
        return self._basis @ draws.T.reshape(shape).swapaxes(1, 2)


def _hessenberg_basis(square: Floats) -> Floats:
    """An orthogonal U such that `U.T @ square @ U` has only zeros below its first subdiagonal."""
    if len(square) < 3:
        return np.eye(len(square))
    basis: Floats = lapack.dorghr(*lapack.dgehrd(square)[:2])[0]
    return basis


def _height(rank: int) -> int:
    return min(2 * rank + 2, 3 * rank)


def _sensor_terms(loadings: Floats, variances: Floats, basis: Floats) -> Floats:
    """What each sensor's information, and then its links, add to a slot's columns of the band."""
    (count, rank), turned = loadings.shape, loadings @ basis
    outer = turned[:, :, None] * turned[:, None]
    if variances.any():
        outer += (basis.T * variances[:, None]) @ basis
    terms = np.zeros((2, count, rank * _height(rank)))
    # Each column of a band starts one row lower, so rows that are one shorter line the matrix up.
    dense = terms[..., :-rank].reshape(2, count, rank, -1)
    dense[0, ..., :rank], dense[1, ..., rank : 2 * rank] = np.triu(outer), outer
    return terms.reshape(2 * count, -1)


def _banded(blocks: Floats) -> Floats:
    """`blocks` (terms, 3 * rank, rank) as LAPACK's band: each column starts at its diagonal."""
    terms, _, rank = blocks.shape
    padded, column = np.pad(blocks, ((0, 0), (0, rank), (0, 0))), np.arange(rank)[:, None]
    return padded[:, column + np.arange(_height(rank)), column].reshape(terms, -1)
