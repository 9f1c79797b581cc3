"""From a path to records, whatever the format."""

import csv
import hmac
import logging
import zipfile
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import inf, nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsense.arrays import Floats
from fedsense.errors import InputError
from fedsense.training import tasks
from fedsense.training.mapping import AS_WRITTEN, SiteMapping
from fedsense.training.records import dicom, folders, stacks, tables
from fedsense.training.records.review import DataProblem, Review, quoted
from fedsense.training.records.source import (
    FEWEST_PATIENTS,
    Hints,
    Record,
    RecordsDescription,
    RecordSource,
    Skipped,
    class_positions,
)
from fedsense.training.records.store import Records, Spool
from fedsense.training.schema import Schema

_RECORDS_OF_ONE_ID = 50  # on average, among a few ids: those are placeholders, and not patients

log = logging.getLogger(__name__)


class Checked(NamedTuple):
    """A site's records, and what its owner should know of them."""

    records: Records
    patients_from: str | None  # where their ids come from, in words
    findings: list[DataProblem]
    lots: Floats  # from 0 to 1: random, the same for a patient's records, and at every reading
    serial: bool  # whether it has no ids, or ones that only count and so may differ next time

    @property
    def summary(self) -> str:
        records, count = self.records, f"{len(self.records):,} records"
        if self.patients_from is None:
            return f"{count} with no patient ids, so the guarantee is for each record"
        return f"{count} of {records.patient_count:,} patients, known by {self.patients_from}"


def splits(path: Path) -> tuple[str, ...]:
    """Which of `train`, `val` and `test` are there. Undivided data is all `train`."""
    with _opened(path) as source:
        return source.splits()


def describe(path: Path, hints: Hints | None = None) -> RecordsDescription:
    """A schema that fits a sample, with nothing in it that belongs to a few patients."""
    with _opened(path) as source:
        return source.describe(hints or Hints())


def read(
    path: Path, schema: Schema, split: str, mapping: SiteMapping = AS_WRITTEN
) -> Iterator[Record | Skipped]:
    """Each record in turn, with or without a label."""
    with _opened(path) as source:
        if split not in source.splits():
            raise InputError(f"there is no {split} split, only {', '.join(source.splits())}")
        yield from source.read(schema, split, mapping)


def open_records(
    path: Path,
    schema: Schema,
    split: str = "train",
    scratch: Path | None = None,
    mapping: SiteMapping = AS_WRITTEN,
) -> Records:
    """`check_records`, with the findings logged. A serious one raises `InputError`."""
    checked = check_records(path, schema, split, scratch, mapping)
    report(path, checked.findings)
    log.info("%s: %s.", path, checked.summary)
    return checked.records


def check_records(
    path: Path,
    schema: Schema,
    split: str = "train",
    scratch: Path | None = None,
    mapping: SiteMapping = AS_WRITTEN,
    salt: bytes = b"",
    unlabelled: bool = False,
) -> Checked:
    """Decode a split's records once, into a temporary file in the folder `scratch`.

    `salt` decides the records' `lots`. Those whose outcome is unknown are kept if `unlabelled`.
    """
    with _opened(path) as source:
        patients_from = source.patients(schema, mapping)
    positions, review = class_positions(schema), Review(schema, mapping)
    labels, patients, lots, outcomes = array("q"), array("q"), array("d"), array("f")
    ids: dict[str | int, int] = {}
    strange: Counter[str] = Counter()

    def usable() -> Iterator[NDArray[Any]]:
        for record in read(path, schema, split, mapping):
            if isinstance(record, Skipped):
                review.add(record)
                continue
            name = mapping.class_name(record.label) if schema.has_class_column else ""
            if name is None:
                continue
            if name and name not in positions:
                strange[record.label or ""] += 1
            fault = None if unlabelled else _unlabelled(schema, record, name)
            if patients_from and not record.patient:  # it may be a known patient's
                fault = "no patient id (see `patient` in the mapping)"
            review.add(Skipped(record.name, fault) if fault else record)
            if not fault and (unlabelled or not name or name in positions):
                labels.append(positions.get(name, -1))
                patients.append(ids.setdefault(record.patient or len(ids), len(ids)))
                outcomes.extend(record.outcomes or [nan] * len(schema.outcomes))
                lots.append(_lot(salt, record))
                yield record.values

    spool = Spool(usable(), scratch)
    classes, numbers = np.array(labels), np.reshape(outcomes, (len(labels), len(schema.outcomes)))
    records = Records(
        spool,
        np.arange(len(labels)),
        classes,
        np.array(patients),
        "patient" if patients_from else "record",
        numbers,
        tasks.targets(schema, classes, numbers),
    )
    findings = [*review.losses(), *review.misfits(), *_overall(records, schema, strange)]
    serial = all(str(key).isdecimal() and len(str(key)) <= len(str(len(ids))) for key in ids)
    return Checked(records, patients_from, findings, np.array(lots), serial)


def report(path: Path | str, findings: Iterable[DataProblem]) -> None:
    """Log the findings, and raise `InputError` with any that are serious."""
    serious = []
    for finding in findings:
        if finding.serious:
            serious.append(finding.text)
        else:
            log.warning("%s: %s.", path, finding.text)
    if serious:
        raise InputError(f"{path} doesn't fit the model:" + "".join(f"\n  {s}." for s in serious))


def _unlabelled(schema: Schema, record: Record, class_name: str) -> str | None:
    if schema.has_class_column and not class_name:
        return "no class"
    least = -inf if schema.task == "regression" else 0
    if schema.outcomes and not any(value >= least for value in record.outcomes):
        return f"no value for {' or '.join(column.name for column in schema.outcomes)}"
    return None


def _lot(salt: bytes, record: Record) -> float:
    key = record.patient.encode(errors="replace") if record.patient else record.content
    return int.from_bytes(hmac.digest(salt, key, "sha256")[:6], "big") / 2**48


def _overall(records: Records, schema: Schema, strange: Counter[str]) -> Iterator[DataProblem]:
    if strange:  # to skip them would quietly drop a whole class whose name is misspelt
        yield DataProblem(
            f"{strange.total():,} records have a class that is none of the model's, "
            f"{list(schema.classes)}{quoted(strange)}. Say what each label means with `classes`, "
            "or leave its records out with `skip`",
            serious=True,
        )
    elif not len(records):
        yield DataProblem("no record can be used", serious=True)
    patients = records.patient_count
    if patients < FEWEST_PATIENTS and len(records) > _RECORDS_OF_ONE_ID * patients:
        yield DataProblem(
            f"{len(records):,} records have only {patients} patient ids among them. Say where the "
            "real ids are with `patient`, or set `patient: none` if no patient has two records",
            serious=True,
        )


@contextmanager
def _opened(path: Path) -> Iterator[RecordSource]:
    try:
        yield _source(path)
    except (InputError, OSError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {error}") from error


def _source(path: Path) -> RecordSource:
    if not path.exists():
        raise InputError("there is no such file or folder")
    inside = list(path.iterdir()) if path.is_dir() else [path]
    if idx := [file for file in inside if stacks.IDX_IMAGES.search(file.name)]:
        return stacks.Idx(idx)
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in (".zip", *folders.SUFFIXES):
        return folders.ImageFolders(path)
    if suffix == ".npz":
        return stacks.MedMnist(path)
    if suffix in tables.SUFFIXES:
        return tables.RecordTable(path)
    with path.open("rb") as file:
        if dicom.begins(file.read(dicom.HEAD_BYTES)):
            return folders.ImageFolders(path)
    raise InputError("expected folders of PNG, JPEG or DICOM, a zip, .npz, idx files or a CSV")
