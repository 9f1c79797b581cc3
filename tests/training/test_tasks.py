"""Survival, regression and multi-label tasks, from a table to predictions."""

import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import expit
from torch.nn import functional

from aggregator.training import queries
from fedsense.cli import main
from fedsense.training import evaluation, schema_file, step, tasks
from fedsense.training.bundle import Bundle
from fedsense.training.export import export
from fedsense.training.network import NeuralNetwork
from fedsense.training.predictor import Predictor
from fedsense.training.records import SiteMapping, check_records, open_records
from fedsense.training.schema import Column, Schema
from sim.training.federation import Clinic
from tests.training.clinics import federate

X = (Column("x", (-3, 3)),)
SURVIVAL = Schema((1,), ("alive", "dead"), X, task="survival", outcome=Column("days"), horizon=80)
REGRESSION = Schema((1,), (), X, "dose", task="regression", outcome=Column("dose", (0, 40)))
MULTILABEL = Schema((1,), ("cough", "fever"), X, task="multilabel")
OPTIONS = {
    "survival": "--time days --label status --event dead --horizon 80",
    "regression": "--regress dose",
    "multilabel": "--labels cough,fever",
}


def test_a_patient_counts_in_each_interval_for_which_they_were_at_risk():
    times, dead = np.array([[0], [20], [21], [24], [25], [500]]), np.array([1, 1, 1, 0, 0, 1])
    assert tasks.targets(SURVIVAL, dead, times)[:, :4].tolist() == [
        [1, -1, -1, -1],
        [0, 1, -1, -1],
        [0, 0, 1, -1],
        [0, 0, -1, -1],
        [0, 0, 0, -1],
        [0, 0, 0, 0],
    ]


@pytest.mark.parametrize("schema", [SURVIVAL, REGRESSION, MULTILABEL], ids=lambda s: s.task)
def test_gradients_and_outputs_agree_with_torch(schema, tmp_path):
    bundle, rng = export("logistic", schema), np.random.default_rng(0)
    network, rows = NeuralNetwork(bundle), rng.normal(size=(9, 1)).astype(np.float32)
    weights, inputs = rng.standard_normal(bundle.weights.size, np.float32), network.features(rows)
    targets = rng.integers(-1, 2, (9, tasks.outputs(schema))).astype(np.float32)
    flat, truth = torch.tensor(weights, requires_grad=True), torch.tensor(targets)
    heads = 2 if schema is MULTILABEL else 1
    scores = torch.tensor(inputs) @ flat[: 2 * heads].view(heads, 2).T + flat[2 * heads : 3 * heads]
    scores = scores + flat[3:] if schema is SURVIVAL else scores
    if schema is REGRESSION:
        losses = (scores - truth) ** 2 / 2
    else:
        each = functional.binary_cross_entropy_with_logits(scores, truth, reduction="none")
        losses = each * (truth >= 0)
    losses.sum().backward()
    found = network.clipped_sum(weights, inputs, targets, np.full(len(bundle.layers), np.inf))
    np.testing.assert_allclose(found.gradient, flat.grad, atol=1e-5)
    (tmp_path / "m.onnx").write_bytes(bundle.to_onnx(weights))
    expected = tasks.predictions(schema, scores.detach().numpy())
    np.testing.assert_allclose(
        Predictor(tmp_path / "m.onnx").probabilities(rows), expected, atol=1e-5
    )
    (tmp_path / "s.yaml").write_text(schema_file.text(schema))
    assert schema_file.load(tmp_path / "s.yaml") == schema


def write_cohort(path, task, seed, count=2500):
    """Returns what a perfect model would predict in its last output."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, count).round(2)
    life, seen = rng.exponential(80 * np.exp(-x)), rng.uniform(20, 200, count)
    fever = np.where(rng.random(count) < expit(2 * x - 1), "yes", "no")
    columns, best = {
        "survival": (
            {
                "days": np.minimum(life, seen).round(1),
                "status": np.where(life < seen, "dead", "well"),
            },
            1 - np.exp(-np.exp(x)),
        ),
        "regression": ({"dose": rng.normal(20 + 5 * x, 2).round(1)}, 20 + 5 * x),
        "multilabel": (
            {"cough": 1 * (x < 0), "fever": np.where(rng.random(count) < 0.2, "", fever)},
            expit(2 * x - 1),
        ),
    }[task]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["x", *columns], *zip(x, *columns.values(), strict=True)])
    return best


@pytest.mark.parametrize(
    ("task", "within"), [("survival", 0.06), ("regression", 0.5), ("multilabel", 0.04)]
)
def test_a_job_learns_each_task(tmp_path, monkeypatch, capsys, task, within):
    monkeypatch.chdir(tmp_path)
    best = [write_cohort(tmp_path / f"{n}.csv", task, n) for n in range(3)][-1]
    assert main(f"model export --like 0.csv --column x=-2..2 {OPTIONS[task]} -o b".split()) == 0
    network = NeuralNetwork(Bundle.load(tmp_path / "b"))
    parts = [open_records(tmp_path / f"{n}.csv", network.bundle.schema) for n in range(3)]
    clinics = [Clinic(step.inputs(network, part)) for part in parts[:2]]
    with federate(tmp_path, clinics, network, rounds=40, secure_sum=False) as federation:
        federation.run()
    capsys.readouterr()
    assert (
        main(["predict", str(queries.model_path(tmp_path, "simulation")), "2.csv", "--json"]) == 0
    )
    rows = json.loads(capsys.readouterr().out)["predictions"]
    said = np.array([row["probabilities"] or [row["prediction"]] for row in rows])
    assert np.abs(said[:, -1] - best).mean() < within
    schema, edges = network.bundle.schema, evaluation.choose_edges(network.bundle.schema, (), 2500)
    truth = evaluation.answers(schema, parts[2], np.arange(2500))
    sums = evaluation.vectors(schema, edges, said, truth).sum(axis=0)
    binned, exact = (
        evaluation.read(schema, edges, {"a": (sums, 0.3)}),
        evaluation.exact(schema, said, parts[2]),
    )
    measure = "mean_error" if task == "regression" else "auc"
    assert getattr(binned.pooled[-1], measure).value == pytest.approx(
        getattr(exact[-1], measure).value, abs=0.01
    )


def test_images_take_their_outcomes_from_a_manifest_or_a_stack(tmp_path):
    schema = Schema((1, 2, 2), ("cough", "fever"), task="multilabel")
    (tmp_path / "scans").mkdir()
    for name in "abc":
        Image.new("L", (2, 2)).save(tmp_path / f"scans/{name}.png")
    (tmp_path / "list.csv").write_text(
        "file,patient,fever,cough\na.png,1,yes,0\nb.png,1,,1\nc.png,2,,"
    )
    mapping = SiteMapping(manifest=tmp_path / "list.csv")
    checked = check_records(tmp_path / "scans", schema, mapping=mapping)
    assert checked.records.targets.tolist() == [[0, 1], [1, -1]]
    assert "c.png: no value for cough or fever" in checked.findings[0].text
    images, labels = np.zeros((2, 2, 2), np.uint8), np.eye(2, dtype=int)
    np.savez(tmp_path / "s.npz", train_images=images, train_labels=labels)
    assert open_records(tmp_path / "s.npz", schema).targets.tolist() == labels.tolist()
