"""What every reader offers. A new format is one more `RecordSource`, listed in `formats.py`."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from fedsense.errors import InputError
from fedsense.training.mapping import SiteMapping
from fedsense.training.schema import Column, Schema, TaskKind, canonical

SPLITS = ("train", "val", "test")

FEWEST_PATIENTS = 5
"""A value that fewer patients share is never copied or quoted: the usual limit for small cells."""
PLAIN_WORDS = frozenset(
    (*"0123456789fmny", "female", "male", "no", "yes", "false", "true", "alive", "dead")
) | {"ill", "well", "negative", "positive", "normal", "abnormal", "benign", "malignant"}
"""These belong to nobody, so even the smallest sample may supply them."""


class Record(NamedTuple):
    name: str  # where it is, for messages
    label: str | None  # as the file spells it
    values: NDArray[Any]  # in the schema's shape: uint8 pixels, or float32
    patient: str | None = None  # its id, where it has one
    id: str | None = None  # what a table calls it, for predictions
    unknown: tuple[tuple[int, str], ...] = ()  # (column, cell), where a cell wasn't understood
    outcomes: tuple[float, ...] = ()  # the schema's, with NaN for an empty one
    content: bytes = b""  # tells it from other records under any schema, where it has no patient
    depth: int | None = None  # the bits that a 16-bit image was judged to use


class Skipped(NamedTuple):
    """A record that can't be used. The reason quotes none of its values, since it is logged."""

    name: str
    reason: str
    id: str | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class RecordsDescription(NamedTuple):
    """A schema that fits a sample, and why each other column is not in it."""

    schema: Schema
    left_out: dict[str, str]


class Hints(NamedTuple):
    """What the user has typed about a sample. It is taken on trust."""

    label: str | None = None
    classes: tuple[str, ...] = ()
    patient: str | None = None
    ignored: tuple[str, ...] = ()
    task: TaskKind = "classification"
    outcome: Column | None = None
    event: str | None = None
    horizon: float | None = None

    def image_schema(self, shape: tuple[int, ...], classes: tuple[str, ...]) -> Schema:
        return self.schema(shape, classes, self.label or "label", self.outcome, self.horizon)

    def schema(
        self,
        shape: tuple[int, ...],
        classes: tuple[str, ...],
        label: str,
        outcome: Column | None,
        horizon: float | None,
        columns: tuple[Column, ...] = (),
        patient: str | None = None,
    ) -> Schema:
        if self.task == "survival":
            classes = event_last(classes, self.event)
        if self.task == "regression" and outcome:
            label = outcome.name
        return Schema(shape, classes, columns, label, patient, False, self.task, outcome, horizon)


class RecordSource(Protocol):
    def splits(self) -> tuple[str, ...]:
        """Those of `SPLITS` that are present. Undivided data is all `train`."""

    def describe(self, hints: Hints) -> RecordsDescription:
        """Nothing that belongs to fewer than `FEWEST_PATIENTS` may be in the result."""

    def read(self, schema: Schema, split: str, mapping: SiteMapping) -> Iterator[Record | Skipped]:
        """The records, one at a time, in a fixed order."""

    def patients(self, schema: Schema, mapping: SiteMapping) -> str | None:
        """Where patients' ids come from, in words. Raises `InputError` if that is in doubt."""


def class_names(labels: Iterable[str]) -> tuple[str, ...]:
    """One spelling of each distinct label: whole numbers by value, then words by alphabet."""
    spellings = {canonical(label): label.strip() for label in sorted(labels, reverse=True)}
    order = sorted(spellings, key=lambda key: (0, int(key)) if key.isdecimal() else (1, key))
    return tuple(key if key.isdecimal() else spellings[key] for key in order)


def event_last(classes: tuple[str, ...], event: str | None) -> tuple[str, ...]:
    if canonical(event or "") not in map(canonical, classes):
        raise InputError(f"survival needs its `event` named, as one of {list(classes)}")
    return tuple(sorted(classes, key=lambda name: canonical(name) == canonical(event or "")))


def class_positions(schema: Schema) -> dict[str, int]:
    """Each class by its canonical name. A number never stands for a class that has a name."""
    return {canonical(name): i for i, name in enumerate(schema.classes)}


def patient_key(written: str) -> str:
    """One spelling of an id, whatever a spreadsheet did to its case, spaces and leading zeros."""
    key = canonical(written).replace(" ", "")
    return key.lstrip("0") or key[:1]
