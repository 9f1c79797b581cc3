"""Running a bundle's graphs: features, clipped gradient sums and scores, without torch."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Floats, Integers
from fedsense.training.bundle import Bundle
from fedsense.training.runtime import Runtime, Session

# The graph measures norms in float32, so it clips a little short of each threshold.
CLIP_MARGIN = 3e-6
_FEATURE_CHUNK_VALUES = 2**12  # a scattering transform holds a hundred times its input


class ClippedSum(NamedTuple):
    gradient: Floats  # (weights,) the sum over records of each one's clipped gradient
    norms: Floats  # (records, layers) before clipping
    losses: Floats  # (records,)


class NeuralNetwork:
    """A bundle, loaded. Each method takes any number of records, and none affects another's."""

    def __init__(self, bundle: Bundle, runtime: Runtime | None = None) -> None:
        self.bundle = bundle
        self._runtime = runtime or Runtime()

    def features(self, records: Floats) -> Floats:
        """The `inputs` of the other methods. No weight affects them, so they can be kept."""
        if self._features is None:
            return _float32(records)
        chunk = max(1, _FEATURE_CHUNK_VALUES // prod(self.bundle.schema.shape))
        if self.bundle.backbone:  # no rule of ours wrote it, so it is given no batch to mix
            chunk = 1
        return _apply(self._features, "records", records, chunk, {})

    def scores(self, weights: Floats, inputs: Floats) -> Floats:
        """(records, outputs), before any calibration."""
        parameters = self.bundle.parameters(_float32(weights))
        return _apply(self._inference, "inputs", inputs, self.bundle.chunk, parameters)

    def clipped_sum(
        self, weights: Floats, inputs: Floats, labels: Floats | Integers, thresholds: Floats
    ) -> ClippedSum:
        """Sum the records' gradients, each clipped in each layer to that layer's threshold.

        An infinite threshold clips nothing. A record whose gradient or loss is not finite adds
        zero, and has zero for its norms and loss.
        """
        layers = len(self.bundle.layers)
        if np.shape(thresholds) != (layers,) or not np.all(np.greater(thresholds, 0)):
            raise ValueError(f"expected {layers} positive thresholds, not {thresholds}")
        classified = self.bundle.schema.task == "classification"
        inputs, labels = (
            _float32(inputs),
            np.asarray(labels, np.int64) if classified else _float32(labels),
        )
        fixed = self.bundle.parameters(_float32(weights))
        fixed["thresholds"] = _float32(np.multiply(thresholds, 1 - CLIP_MARGIN))
        result = ClippedSum(
            np.zeros(len(weights), np.float32),
            np.zeros((len(inputs), layers), np.float32),
            np.zeros(len(inputs), np.float32),
        )
        totals = self.bundle.parameters(result.gradient).values()
        for chunk in _chunks(len(inputs), self.bundle.chunk):
            kept: slice | Integers = chunk
            while len(labels[kept]):
                norms, losses, *sums = self._training.run(
                    {**fixed, "inputs": inputs[kept], "labels": labels[kept]}
                )
                finite = np.isfinite(norms).all(axis=1) & np.isfinite(losses)
                if finite.all():
                    result.norms[kept], result.losses[kept] = norms, losses
                    for total, part in zip(totals, sums, strict=True):
                        total += part.reshape(total.shape)
                    break
                # Zero times NaN is NaN, so no weighting removes such a record: go again without it.
                kept = np.arange(len(inputs))[kept][finite]
        return result

    @cached_property
    def _features(self) -> Session | None:
        graph = self.bundle.graphs.features
        return Session(graph, self._runtime) if graph else None

    @cached_property
    def _training(self) -> Session:
        return Session(self.bundle.graphs.training, self._runtime)

    @cached_property
    def _inference(self) -> Session:
        return Session(self.bundle.graphs.inference, self._runtime)


def _apply(
    session: Session, name: str, batch: Floats, chunk: int, fixed: Mapping[str, Floats]
) -> Floats:
    if not len(batch):  # only a run tells the output's shape
        return _apply(session, name, np.zeros((1, *batch.shape[1:])), 1, fixed)[:0]
    parts = (batch[rows] for rows in _chunks(len(batch), chunk))
    return np.concatenate([session.run({**fixed, name: _float32(part)})[0] for part in parts])


def _chunks(count: int, most: int) -> Iterator[slice]:
    """The fewest slices of at most `most` records, evenly sized."""
    parts = -(-count // most)
    return (slice(count * i // parts, count * (i + 1) // parts) for i in range(parts))


def _float32(values: Floats | Integers) -> Floats:
    return np.ascontiguousarray(values, np.float32)
