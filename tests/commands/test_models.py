"""`model export` and `predict`, as a user types them."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

from fedsense.cli import main
from fedsense.training.bundle import Bundle
from fedsense.training.network import NeuralNetwork
from fedsense.training.records import open_records
from fedsense.training.schema import Column

OWN_MODEL = """
from torch import nn

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.conv, self.head = nn.Conv2d(1, 2, 3), nn.Linear(2, classes)

    def forward(self, x):
        return self.head(self.conv(x).relu().mean((2, 3)))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, stripes in (("=across", (12, 1)), ("down", (1, 12))):
        (tmp_path / "scans" / name).mkdir(parents=True)
        for i in range(5):
            pixels = np.broadcast_to(rng.integers(256, size=stripes, dtype=np.uint8), (12, 12))
            Image.fromarray(pixels).save(tmp_path / "scans" / name / f"{i}.png")
    rows = [f"{age},{'FM'[age % 2]},{'yes' if age > 50 else 'no'}" for age in range(20, 80, 7)]
    (tmp_path / "table.csv").write_text("\n".join(["age,sex,ill", *rows]))
    (tmp_path / "own_model.py").write_text(OWN_MODEL)
    return tmp_path


def fedsense(capsys, command):
    assert main([*command.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def train(folder, data):
    bundle = Bundle.load(folder / "b")
    network, records = NeuralNetwork(bundle), open_records(folder / data, bundle.schema)
    inputs, weights = network.features(records.batch(np.arange(len(records)))), bundle.weights
    for _ in range(50):
        weights = weights - network.clipped_sum(weights, inputs, records.labels, [0.1]).gradient
    (folder / "m.onnx").write_bytes(bundle.to_onnx(weights))


def test_from_folders_of_images_to_predictions(folder, capsys):
    exported = fedsense(capsys, "model export --like scans --classes =across,down -o b")
    assert (exported["model"], exported["shape"]) == ("scattering", [1, 12, 12])
    assert exported["digest"] == Bundle.load(folder / "b").digest
    train(folder, "scans")
    (folder / "scans/down/9.png").write_bytes(b"broken")

    result = fedsense(capsys, "predict m.onnx scans")
    assert (result["accuracy"], result["skipped"]) == (
        1,
        ["down/9.png: not a PNG, JPEG or DICOM image"],
    )
    loose = fedsense(capsys, "predict m.onnx scans/down/9.png scans/down/0.png")
    broken, row = loose["predictions"]
    assert broken == {"record": "scans/down/9.png", "prediction": None, "probabilities": None}
    assert (row["record"], row["prediction"]) == ("scans/down/0.png", "down")
    assert (loose["accuracy"], len(loose["skipped"])) == (None, 1)
    assert main(["predict", "m.onnx", "scans", "-o", "out.csv"]) == 0
    header, *rows = csv.reader((folder / "out.csv").read_text().splitlines())
    assert header == ["record", "prediction", "p(=across)", "p(down)"]
    assert (len(rows), rows[0][:2]) == (11, ["'=across/0.png", "'=across"])
    assert rows[-1] == ["down/9.png", "", "", ""]


def test_from_a_table_to_predictions(folder, capsys):
    fedsense(capsys, "model export --like table.csv --column age=18..90 -o b")
    columns = Column("age", (18, 90)), Column("sex", categories=("F", "M"))
    assert Bundle.load(folder / "b").schema.columns == columns
    train(folder, "table.csv")
    (folder / "new.csv").write_text("Sex;Age;Case ID\nf;85;b7\nm;19,5;a1\n;90;c3\nf;;d4\n")
    predictions = fedsense(capsys, "predict m.onnx new.csv")["predictions"]
    assert [row["record"] for row in predictions] == ["b7", "a1", "c3", "d4"]
    assert [row["prediction"] for row in predictions[:3]] == ["yes", "no", "yes"]
    assert 0 < predictions[3]["probabilities"][1] < 1


def test_a_misread_column_stops_prediction_until_it_is_mapped(folder, capsys):
    fedsense(capsys, "model export --like table.csv --column age=18..90 -o b")
    train(folder, "table.csv")
    (folder / "new.csv").write_text("sex,age,ill\n" + "Male,85,0\n" * 5)
    assert main(["predict", "m.onnx", "new.csv"]) == 2
    printed = capsys.readouterr()
    assert (printed.out, "such as 'Male' (5)" in printed.err) == ("", True)
    (folder / "own.yaml").write_text("columns: {sex: {values: {Male: M}}}\n")
    assert fedsense(capsys, "predict m.onnx new.csv --mapping own.yaml")["accuracy"] is None
    (folder / "own.yaml").write_text("columns: {sex: {values: {Male: M}}}\nclasses: {0: yes}")
    assert fedsense(capsys, "predict m.onnx new.csv --mapping own.yaml")["accuracy"] == 1


def test_confident_records_keep_their_order_in_the_csv(folder, capsys):
    fedsense(capsys, "model export --column age=0..100 --classes no,yes -o b")
    bundle = Bundle.load(folder / "b")
    (folder / "m.onnx").write_bytes(bundle.to_onnx(np.float32([0, 0, 30, 0, 0, 0])))
    (folder / "new.csv").write_text("id,age\n" + "".join(f"p{age},{age}\n" for age in range(101)))
    assert main(["predict", "m.onnx", "new.csv"]) == 0
    chances = [float(row["p(yes)"]) for row in csv.DictReader(capsys.readouterr().out.split())]
    assert (np.diff(chances) > 0).all()


def test_a_schema_is_written_edited_and_exported(folder, capsys):
    assert main(["model", "schema", "table.csv", "-o", "s.yaml"]) == 0
    capsys.readouterr()
    liked = fedsense(capsys, "model export --like table.csv -o b")
    assert fedsense(capsys, "model export --schema s.yaml -o b") == liked
    text = (folder / "s.yaml").read_text().replace("age: {}", "âge: {range: [18, 90], unit: ans}")
    (folder / "s.yaml").write_text(text)
    fedsense(capsys, "model export --schema s.yaml --ignore sex -o b")
    assert Bundle.load(folder / "b").schema.columns == (Column("âge", (18, 90), unit="ans"),)
    assert main(["model", "schema", "b"]) == 0
    assert "âge: {range: [18.0, 90.0], unit: ans}" in capsys.readouterr().out


@pytest.mark.parametrize("reference", ["own_model.py:Net", "own_model:Net"])
def test_a_users_own_module(reference, capsys):
    exported = fedsense(capsys, f"model export {reference} --shape 8x8 --classes 4 -o b")
    assert exported["layers"] == {"conv": 20, "head": 12}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("model export -o b", "--like"),
        ("model export alexnet --like table.csv -o b", "Choose from scattering"),
        ("model export own_model.py:Gone --like table.csv -o b", "Gone"),
        ("model export --like scans -o b", "could be named after a patient"),
        ("model schema table.csv -o table.csv", "name a .yaml file"),
        ("model export --shape 28by28 --classes 2 -o b", "such as 1x28x28"),
        ("model export --shape 28x28 --classes a,A -o b", "distinct"),
        ("model export --column age=9..1 --classes 2 -o b", "range of age"),
        ("model export --like table.csv --column agee=1..9 -o b", "no usable column 'agee'"),
        ("model export --like table.csv -o table.csv", "is the sample"),
        ("predict table.csv scans", "not an ONNX model"),
        ("predict missing.onnx scans", "No such file"),
        ("predict m.onnx table.csv -o table.csv", "is an input"),
        ("predict m.onnx table.csv -o out.xlsx", "name a .csv file"),
        ("predict . m.onnx", "model comes first"),
        ("predict m.onnx scans --provider abacus", "no execution provider"),
    ],
)
def test_bad_input_exits_2_with_the_cause(command, message, capsys, folder):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert not (folder / "b").exists()
