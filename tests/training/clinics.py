"""Small sites and federations on the demo's logistic model, which needs no torch."""

from functools import cache

import numpy as np
from msgspec.structs import replace

from aggregator.training.materials import Materials
from fedsense.training import step
from fedsense.training.bundle import Bundle
from fedsense.training.network import NeuralNetwork
from fedsense.training.records import Records
from sim.network import in_memory
from sim.training.demo import BUNDLE
from sim.training.federation import Clinic, job_settings, open_federation


@cache
def network(idle_weights=0):
    """`idle_weights` are added to the model and get no gradient, so only noise moves them."""
    bundle = Bundle.load(BUNDLE)
    return _Padded(bundle, idle_weights) if idle_weights else NeuralNetwork(bundle)


class _Padded(NeuralNetwork):
    def __init__(self, bundle, extra):
        self.real = NeuralNetwork(bundle)
        (layer,) = bundle.layers
        idle = replace(layer.parameters[0], name="idle", shape=(extra,))
        layers = (replace(layer, parameters=(*layer.parameters, idle)),)
        weights = np.append(bundle.weights, np.zeros(extra, np.float32))
        super().__init__(replace(bundle, layers=layers, weights=weights))

    def scores(self, weights, inputs):
        return self.real.scores(weights[: self.real.bundle.weights.size], inputs)

    def clipped_sum(self, weights, inputs, labels, thresholds):
        size = self.real.bundle.weights.size
        result = self.real.clipped_sum(weights[:size], inputs, labels, thresholds)
        return result._replace(gradient=np.pad(result.gradient, (0, len(weights) - size)))


def patients(count, seed=0, age=55):
    """The model's inputs for patients who are at risk exactly when older than `age`."""
    rng = np.random.default_rng(seed)
    rows = rng.uniform([20, 90, 3, 0], [90, 190, 13, 2], (count, 4))
    rows[:, 3] //= 1
    return step.inputs(network(), Records.from_arrays(rows.astype(np.float32), rows[:, 0] > age))


def clinics(count, records=400, **keys):
    return [Clinic(patients(records, seed), **keys) for seed in range(count)]


def federate(folder, members, net=None, own=None, seed=0, **keys):
    settings = job_settings(len(members), **{"rounds": 8} | keys)
    materials = Materials(net or network(), own=own)
    return open_federation(settings, materials, members, in_memory(0), folder, seed)
