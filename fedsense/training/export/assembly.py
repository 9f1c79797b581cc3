"""Putting a bundle together from a torch module and a fixed transform of the records."""

from collections.abc import Callable
from math import prod

import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from torch import nn

from fedsense.errors import InputError
from fedsense.training import tasks
from fedsense.training.bundle import Bundle, Graphs
from fedsense.training.export import backbone, outputs
from fedsense.training.export.backward import training_model
from fedsense.training.export.graph import BATCH, Graph, Tensor
from fedsense.training.export.models import Hazards
from fedsense.training.export.translation import (
    LayerCall,
    frozen_batch_norms,
    own_name,
    trace,
    translate,
)
from fedsense.training.network import NeuralNetwork
from fedsense.training.schema import Schema

Transform = Callable[[Tensor], Tensor]  # its result has its shape noted

_CACHED_VALUES = 2**19  # on LeNet-5, chunks of a third or twice this size are slower


def assemble(name: str, module: nn.Module, schema: Schema, transform: Transform | None) -> Bundle:
    """The bundle that trains `module` on `transform` of the records."""
    schema = replace(schema, takes_missing=bool(schema.columns))
    frozen_norms, expected = frozen_batch_norms(module), tasks.outputs(schema)
    whole = module = Hazards(module, expected) if schema.task == "survival" else module
    front = None if transform else backbone.split(module, schema.shape)
    if front is not None:
        module, transform = front.rest, front.transform
    records = Graph().input("records", (BATCH, *schema.shape))
    features = transform(records) if transform else records
    module.train()
    for layer in frozen_norms:
        layer.eval()
    learning = trace(module, features.shape[1:])
    predicting = trace(module.eval(), features.shape[1:])
    stored = {
        own_name(key): value for key, value in module.named_parameters() if value.requires_grad
    }

    graph = Graph()
    weights = {value: graph.input(key, tuple(value.shape)) for key, value in stored.items()}
    scores, calls = translate(learning, graph.input("inputs", features.shape), weights)
    if scores.shape[1:] != (expected,):
        raise InputError(
            f"the model gives {scores.shape[1:]} scores for {expected} classes or outputs"
        )
    training, layers = training_model(schema, scores, calls, set(weights.values()))
    trained = [parameter for layer in layers for parameter in layer.parameters]

    graph = Graph()
    weights = {stored[p.name]: graph.input(p.name, p.shape) for p in trained}
    scores, _ = translate(predicting, graph.input("inputs", features.shape), weights)
    inference = graph.model({"scores": scores})

    graph = records.graph
    weights = {stored[p.name]: Tensor(graph, p.name, p.shape) for p in trained}
    scores, _ = translate(predicting, features, weights)
    standalone = graph.model(
        outputs.finished(schema, scores),
        {"classes": _json(schema.classes), "schema": _json(schema)},
    )

    graphs = Graphs(
        graph.model({"inputs": features}) if transform else None, training, inference, standalone
    )
    flat = np.concatenate([stored[p.name].detach().numpy().ravel() for p in trained])
    if not np.isfinite(flat).all():
        raise InputError("the model's initial weights hold NaN or infinity")
    chunk = _chunk(features, calls, flat.size)
    bundle = Bundle(name, schema, layers, chunk, graphs, flat, backbone=front is not None)
    _check_against_torch(bundle, whole, (records if front else features).shape[1:])
    return bundle


def _chunk(inputs: Tensor, calls: list[LayerCall], weights: int) -> int:
    """Few enough records to stay in a core's cache, unless the weights don't fit there anyway."""
    values = sum(prod(tensor.shape[1:]) for tensor in (inputs, *(c.output for c in calls)))
    return int(np.clip(max(_CACHED_VALUES, weights) // values, 1, 1024))


def _check_against_torch(bundle: Bundle, module: nn.Module, shape: tuple[int, ...]) -> None:
    """A trace keeps one path through the code, so see that it holds for another batch."""
    inputs = np.random.default_rng(0).random((2, *shape), np.float32)
    try:
        with torch.no_grad():
            expected = module(torch.tensor(inputs)).numpy()
    except RuntimeError as error:
        raise InputError(f"the model must take batches of any size: {error}") from error
    network, schema = NeuralNetwork(bundle), bundle.schema
    inputs = network.features(inputs) if bundle.backbone else inputs
    truth = (
        np.arange(2) if schema.task == "classification" else np.zeros((2, tasks.outputs(schema)))
    )
    # Were the training graph unable to run, a gateway would be the wrong place to learn it.
    network.clipped_sum(bundle.weights, inputs, truth, np.ones(len(bundle.layers)))
    found = network.scores(bundle.weights, inputs)
    if not np.allclose(found, expected, 1e-3, 1e-3 * np.abs(expected).max()):
        raise InputError(
            "the exported graph's scores differ from the module's. In eval mode it must not be "
            "random, depend on the batch's size, or change a view of a tensor in place"
        )


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
