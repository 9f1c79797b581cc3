"""`fedsense predict`: a row for each image or table row, in order, with the model's prediction."""

import argparse
import csv
import json
import sys
from collections.abc import Iterable, Iterator
from itertools import compress, islice
from math import prod
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from fedsense.arrays import Floats
from fedsense.config import settings
from fedsense.errors import InputError
from fedsense.storage import files, spreadsheet
from fedsense.training import tasks
from fedsense.training.predictor import Predictor
from fedsense.training.records import SiteMapping, formats
from fedsense.training.records.review import DataProblem, Review
from fedsense.training.records.source import SPLITS, Record, Skipped, class_positions
from fedsense.training.records.store import as_floats
from fedsense.training.runtime import Runtime
from fedsense.training.schema import Schema

_BATCH_VALUES = 2**14


class Prediction(NamedTuple):
    """A record that can't be read has no `prediction` and no `probabilities`."""

    record: str  # its id, or else where it is
    prediction: str | float | None = None
    probabilities: list[float] | None = None
    label: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="the .onnx file that a training job produced")
    parser.add_argument(
        "data", type=Path, nargs="+", help="images, folders or a zip of them, .npz, idx or CSV"
    )
    parser.add_argument("-o", "--output", type=Path, help="a CSV file; default: standard output")
    parser.add_argument("--split", choices=SPLITS, help="default: test, where there is one")
    parser.add_argument(
        "--mapping", type=Path, metavar="FILE", help="the data's own names, values and units"
    )
    parser.add_argument("--provider", default="cpu", help="an execution provider, such as cuda")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    if args.output and args.output.resolve() in map(Path.resolve, [args.model, *args.data]):
        raise InputError(f"{args.output} is an input: write the predictions to another file")
    if args.output and args.output.suffix.lower() not in (".csv", ".txt", ""):
        raise InputError(f"{args.output}: predictions are written as CSV, so name a .csv file")
    if args.model.is_dir():
        raise InputError(f"{args.model} is a folder. The .onnx model comes first, then the data")
    predictor = Predictor(args.model, Runtime(args.provider))
    mapping = settings.load(args.mapping, SiteMapping) if args.mapping else SiteMapping()
    schema, review = predictor.schema, Review(predictor.schema, mapping)
    predictions = list(_predict(predictor, _read(args.data, schema, args.split, mapping), review))
    # An unreadable record has an empty row, which misleads nobody. A misread column would.
    losses = [DataProblem(loss.text, serious=not review.used) for loss in review.losses()]
    formats.report(args.data[0] if len(args.data) == 1 else "the data", losses + review.misfits())
    if not predictions:
        raise InputError("there is no record to predict for")
    if args.output:
        with (
            files.replacing(args.output) as scratch,
            scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            _write(file, schema, predictions)
    elif not args.json:
        _write(sys.stdout, schema, predictions)
    accuracy, remark = _accuracy(predictions, schema, mapping)
    if args.json:
        rows = [dict(zip(Prediction._fields[:3], row, strict=False)) for row in predictions]
        skipped = list(map(str, review.skipped))
        result = {"classes": _chances_of(schema), "predictions": rows, "accuracy": accuracy}
        print(json.dumps(result | {"skipped": skipped}))
    elif remark:
        print(remark, file=sys.stderr)


def _read(
    paths: list[Path], schema: Schema, split: str | None, mapping: SiteMapping
) -> Iterator[Record | Skipped]:
    for path in paths:
        for record in formats.read(path, schema, split or formats.splits(path)[-1], mapping):
            if record.name == path.name:
                record = record._replace(name=str(path))
            elif len(paths) > 1:
                record = record._replace(name=f"{path}: {record.name}")
            yield record


def _predict(
    predictor: Predictor, records: Iterator[Record | Skipped], review: Review
) -> Iterator[Prediction]:
    schema = predictor.schema
    while batch := list(islice(records, 1 + _BATCH_VALUES // prod(schema.shape))):
        values = [record.values for record in batch if isinstance(record, Record)]
        results: Iterator[Floats] = iter(())
        if values:
            results = iter(predictor.probabilities(as_floats(np.stack(values))))
        for record in batch:
            review.add(record)
            name = record.id or record.name
            if isinstance(record, Skipped):
                yield Prediction(name)
                continue
            chances = next(results)
            if not np.isfinite(chances).all():
                raise InputError(f"the model's scores for {record.name} are not finite")
            yield Prediction(name, *_verdict(schema, chances), record.label)


def _verdict(schema: Schema, outputs: Floats) -> tuple[str | float, list[float]]:
    """A prediction, and its probabilities."""
    match schema.task:
        case "classification":
            return schema.classes[outputs.argmax()], outputs.tolist()
        case "multilabel":
            return "|".join(compress(schema.classes, outputs > 0.5)), outputs.tolist()
        case "survival":
            return float(outputs[-1]), outputs.tolist()
        case "regression":
            return float(outputs[0]), []


def _chances_of(schema: Schema) -> list[str]:
    return [] if schema.task == "regression" else tasks.headings(schema)


def _accuracy(
    predictions: list[Prediction], schema: Schema, mapping: SiteMapping
) -> tuple[float | None, str]:
    """The accuracy on the labelled records, if there are any, and a remark on it."""
    if schema.task != "classification":
        return None, ""
    positions = class_positions(schema)
    named = [(mapping.class_name(row.label), row.prediction) for row in predictions]
    pairs = [(name, guess) for name, guess in named if name and guess]
    if strange := sum(name not in positions for name, _ in pairs):
        return None, (
            f"No accuracy: {strange:,} labels are none of {list(schema.classes)}. "
            "Say what they mean with --mapping"
        )
    if not pairs:
        return None, ""
    accuracy = sum(schema.classes[positions[name]] == guess for name, guess in pairs) / len(pairs)
    return accuracy, f"Accuracy {accuracy:.2%} on {len(pairs):,} labelled records"


def _write(file: TextIO, schema: Schema, predictions: Iterable[Prediction]) -> None:
    writer, classes = csv.writer(file, lineterminator="\n"), _chances_of(schema)
    writer.writerow(["record", "prediction", *(f"p({name})" for name in classes)])
    gaps = [""] * len(classes)
    for record, prediction, probabilities, _ in predictions:
        words = (spreadsheet.to_cell(c) if isinstance(c, str) else c for c in (record, prediction))
        writer.writerow([*words, *(probabilities or gaps)])
