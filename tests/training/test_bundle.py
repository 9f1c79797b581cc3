import hashlib

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from onnx import helper
from onnx.reference import ReferenceEvaluator
from scipy.special import softmax

from fedsense.errors import InputError
from fedsense.training.bundle import MAX_BYTES, Bundle
from fedsense.training.calibration import Calibration
from fedsense.training.export import export
from fedsense.training.network import NeuralNetwork
from fedsense.training.schema import Column, Schema

IMAGES = Schema((1, 12, 12), ("normal", "肺炎"))
TABLE = Schema(
    (3,), ("no", "yes"), (Column("a"), Column("b", (0, 2)), Column("c", categories=("x", "y")))
)


@pytest.fixture(scope="module")
def bundle():
    return export("mlp", TABLE)


def test_the_digest_is_the_files_and_survives_loading(bundle, tmp_path):
    bundle.save(tmp_path / "model")
    loaded = Bundle.load(tmp_path / "model")
    expected = hashlib.sha256((tmp_path / "model").read_bytes()).hexdigest()
    assert bundle.digest == loaded.digest == expected
    assert (loaded.schema, loaded.layers) == (replace(TABLE, takes_missing=True), bundle.layers)


def test_the_seed_alone_decides_the_bytes(bundle):
    assert export("mlp", TABLE).digest == bundle.digest != export("mlp", TABLE, seed=1).digest


@given(st.data())
def test_changed_bytes_are_refused_or_change_the_digest(bundle, data):
    content = bytearray(bundle.to_bytes())
    position = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[position:]
    else:
        content[position] ^= data.draw(st.integers(1, 255))
    try:
        digest = Bundle.from_bytes(bytes(content)).digest
    except InputError:
        digest = None
    assert digest != bundle.digest


def test_an_oversized_file_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="256 MiB"):
        Bundle.load(tmp_path / "huge")


def external(model):
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")


def external_constant(model):
    external(model)
    value = model.graph.initializer.pop(0)
    model.graph.node.append(helper.make_node("Constant", [], [value.name], value=value))


def custom(model):
    model.graph.node[0].domain = "com.example"


def subgraph(model):
    model.graph.node.append(helper.make_node("Loop", [], [], body=onnx.GraphProto(name="body")))


@pytest.mark.parametrize("change", [external, external_constant, custom, subgraph])
@pytest.mark.parametrize("graph", ["features", "training"])
def test_a_graph_must_be_self_contained(bundle, graph, change):
    model = onnx.load_from_string(getattr(bundle.graphs, graph))
    change(model)
    changed = replace(bundle, graphs=replace(bundle.graphs, **{graph: model.SerializeToString()}))
    with pytest.raises(InputError, match="no external data, custom operator"):
        Bundle.from_bytes(changed.to_bytes())


@pytest.mark.parametrize(
    ("name", "schema"), [("scattering", IMAGES), ("lenet5", IMAGES), ("mlp", TABLE)]
)
def test_the_trained_model_is_plain_onnx_that_another_runtime_agrees_on(name, schema):
    bundle, rng = export(name, schema), np.random.default_rng(0)
    weights = rng.standard_normal(bundle.weights.size, np.float32) / 10
    records = rng.random((2, *schema.shape), np.float32).round(1)
    model = onnx.load_from_string(bundle.to_onnx(weights, Calibration(0.3, (0.0, -1.0))))

    for graph in (model, bundle.graphs.training, bundle.graphs.inference):
        onnx.checker.check_model(graph, full_check=True)
    assert [value.name for value in model.graph.input] == ["records"]
    assert schema.classes[1] in {p.key: p.value for p in model.metadata_props}["classes"]
    network = NeuralNetwork(bundle)
    expected = softmax(0.3 * network.scores(weights, network.features(records)) + [0, -1], axis=1)
    [found] = ReferenceEvaluator(model).run(["probabilities"], {"records": records})
    np.testing.assert_allclose(found, expected, atol=1e-4)
