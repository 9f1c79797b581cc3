"""CSV tables with a row for each record, read into a schema through a site's mapping."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedsense.errors import InputError
from fedsense.training.mapping import SiteMapping
from fedsense.training.records import description, identifiers
from fedsense.training.records.rows import RowDecoder, unless_blank
from fedsense.training.records.sheet import Sheet
from fedsense.training.records.source import Hints, Record, RecordsDescription, Skipped, patient_key
from fedsense.training.schema import Schema, canonical

SUFFIXES = (".csv", ".tsv", ".txt")
_SAME_PATIENTS = 0.8  # two columns of ids are taken to agree if their counts are this close


class RecordTable:
    def __init__(self, path: Path) -> None:
        self._sheet = Sheet(path)

    def splits(self) -> tuple[str, ...]:
        return ("train",)

    def describe(self, hints: Hints) -> RecordsDescription:
        return description.describe(self._sheet, hints)

    def patients(self, schema: Schema, mapping: SiteMapping) -> str | None:
        if mapping.manifest:
            raise InputError("a `manifest` is for image files. For a table, set `patient`")
        found, header = self._patient_columns(schema, mapping), self._sheet.header
        advice = (
            "Name their column with `patient`, or set `patient: none` if no patient has two rows"
        )
        if not found and schema.patient and not mapping.has_no_ids:
            raise InputError(f"the model expects patients' ids, as '{schema.patient}'. {advice}")
        if found and min(found.values()) < _SAME_PATIENTS * max(found.values()):
            names = " or ".join(f"'{header[place]}'" for place in found)
            raise InputError(f"patients' ids could be in {names}. {advice}")
        if not found or (not mapping.patient and self._may_number_visits(next(iter(found)))):
            return None
        return f"the column '{header[next(iter(found))]}'"

    def _may_number_visits(self, place: int) -> bool:
        """Whether a column is headed just `id`, and never repeats."""
        if canonical(self._sheet.header[place]) != "id":
            return False
        ids = [row[place] for _, row in self._sheet.rows() if row[place]]
        return identifiers.count_patients(ids) == len(ids)

    def read(self, schema: Schema, split: str, mapping: SiteMapping) -> Iterator[Record | Skipped]:
        if not schema.columns:
            raise InputError("this is a table, but the model takes images")
        sheet, width = self._sheet, len(schema.columns)
        decoder = RowDecoder(sheet, schema, schema.columns, mapping)
        patient = next(iter(self._patient_columns(schema, mapping)), None)
        named = (i for i, name in enumerate(sheet.header) if identifiers.names_an_id(name))
        own_id = next(named, None) if patient is None else patient
        for line, row in sheet.rows():
            name, record_id = f"line {line}", None if own_id is None else row[own_id]
            if len(row) > len(sheet.header):
                yield Skipped(name, "more cells than the header", record_id)
                continue
            label, numbers, unknown = decoder.decode(row)
            values = np.array(numbers[:width], np.float32)
            if not schema.takes_missing and np.isnan(values).any():
                gap = schema.columns[np.isnan(values).argmax()].name
                reason = f"{gap} has no number or category, which a version 0.1 model needs"
                yield Skipped(name, reason, record_id)
                continue
            key = None if patient is None else patient_key(unless_blank(row[patient]))
            content = "\t".join(row).encode() if patient is None else b""
            yield Record(name, label, values, key, record_id, unknown, numbers[width:], content)

    def _patient_columns(self, schema: Schema, mapping: SiteMapping) -> dict[int, int]:
        """Each column that could hold the ids, with its count of patients. The first is used."""
        sheet = self._sheet
        if mapping.patient:
            return {} if mapping.has_no_ids else {sheet.place(mapping.patient): 1}
        names = schema.label, *(column.name for column in (*schema.columns, *schema.outcomes))
        headings = (mapping.column(name).heading or name for name in names)
        used = [sheet.place(heading) for heading in headings if sheet.has(heading)]
        columns = sheet.columns(identifiers.SAMPLED_ROWS)
        found = identifiers.patient_columns(sheet.header, columns, unlikely=used)
        if not any(identifiers.names_a_patient(sheet.header[place]) for place in found):
            found = [*self._far_apart(columns, [*used, *found]), *found]

        def shows_patients(place: int) -> bool:
            unique = len(set(columns[place])) == len(columns[place])
            return not (unique and canonical(sheet.header[place]) == "id")

        if schema.patient and sheet.has(schema.patient):
            stated = sheet.place(schema.patient)
            # The schema is another party's word, so it never outranks what the site's file shows.
            repeats = identifiers.count_patients(columns[stated]) < len(columns[stated])
            if not found or (repeats and not any(map(shows_patients, found))):
                found = [stated]
            elif repeats and stated not in found:
                found.append(stated)
        return {place: identifiers.count_patients(columns[place]) for place in found}

    def _far_apart(self, heads: list[list[str]], besides: list[int]) -> Iterator[int]:
        """Columns whose ids repeat only further down, as in a long table sorted by visit."""
        sheet, sampled = self._sheet, identifiers.SAMPLED_ROWS
        if (rows := sum(1 for _ in sheet.rows())) <= sampled:
            return
        for place, cells in enumerate(heads):
            if place not in besides and 2 * len(set(cells)) > len(cells):
                columns = sheet.groups(place, sampled / rows)
                if identifiers.repeats_like_ids(sheet.header[place], place, columns):
                    yield place
