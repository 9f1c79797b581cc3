import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fedsense.errors import InputError
from fedsense.training import runtime
from fedsense.training.export import export
from fedsense.training.schema import Schema

GATEWAY = """
import os, sys
from pathlib import Path

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])

sys.addaudithook(watch)
sys.modules.update(torch=None, onnx=None, pandas=None)

import numpy as np
import fedsense.commands.predict
from fedsense.training.bundle import Bundle
from fedsense.training.network import NeuralNetwork

bundle = Bundle.load(Path(sys.argv[1]))
network = NeuralNetwork(bundle)
inputs = network.features(np.ones((2, 1, 12, 12)))
step = network.clipped_sum(bundle.weights, inputs, np.array([0, 0]), np.ones(1))
print(step.gradient.any() and len(bundle.to_onnx(step.gradient)) > 0)
"""


def test_a_gateway_needs_no_torch_or_onnx_and_turns_telemetry_off_first(tmp_path):
    export("scattering", Schema((1, 12, 12), ("a", "b"))).save(tmp_path / "model")
    output = subprocess.check_output(
        [sys.executable, "-c", GATEWAY, tmp_path / "model"],
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "0"},
        text=True,
    )
    assert output.split() == ["1", "True"]


def test_nothing_else_imports_onnxruntime():
    root = Path(__file__).parents[2]
    importers = [
        path.relative_to(root).as_posix()
        for package in ("fedsense", "edge_agent", "aggregator", "sim", "benchmarks")
        for path in (root / package).rglob("*.py")
        if re.search(r"^\s*(import|from) onnxruntime", path.read_text(), re.MULTILINE)
    ]
    assert importers == ["fedsense/training/runtime.py"]


@pytest.mark.parametrize("provider", ["abacus", "azure"])
def test_an_unavailable_provider_is_named_beside_those_there_are(provider):
    with pytest.raises(InputError, match=f"no execution provider '{provider}', only .*cpu"):
        runtime.Runtime(provider)
