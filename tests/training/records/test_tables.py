from contextlib import suppress

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fedsense.errors import InputError
from fedsense.training.records import SiteMapping, check_records, describe, open_records
from fedsense.training.schema import Column, Schema

COLUMNS = Column("age"), Column("blood_sugar"), Column("sex", categories=("F", "M"))
SCHEMA = Schema((3,), ("no", "yes"), COLUMNS, "outcome", takes_missing=True)
CLEAN = "age,blood_sugar,sex,outcome\n50,5.5,F,no\n61,7.25,M,yes\n47,6,M,no\n70,9.5,F,yes\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
VALUES = [[50, 5.5, 0], [61, 7.25, 1], [47, 6, 1], [70, 9.5, 0]]

AS_SAVED = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.split()),
    "a title": "Clinic export, March\n\n" + CLEAN,
    "a padded title": "Clinic export;;;\n;;;\n" + EUROPEAN,
    "a title with a comma": "Clinic export, March\n" + EUROPEAN,
    "a separator line": "sep=;\n" + EUROPEAN,
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,,,\n\n"),
    "letter case": CLEAN.upper().replace("_", " "),
    "an index": "\n".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.split())),
    "an identifier": "\n".join(f"{x},{i or 'Patient ID'}" for i, x in enumerate(CLEAN.split())),
    "names": "\n".join(f"{'name' + 'é' * i},{line}" for i, line in enumerate(CLEAN.split())),
}


def write(folder, text):
    (folder / "table.csv").write_bytes(text.encode())
    return folder / "table.csv"


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(name, tmp_path):
    path = write(tmp_path, AS_SAVED[name])
    for schema in (SCHEMA, describe(path).schema):
        records, _, findings, *_ = check_records(path, schema)
        assert records.batch(np.arange(len(records))).tolist() == VALUES
        assert (records.labels.tolist(), findings) == ([0, 1, 0, 1], [])


def read(folder, text, schema=SCHEMA, **keys):
    return check_records(write(folder, text), schema, mapping=msgspec.convert(keys, SiteMapping))


def cells(checked):
    return checked.records.batch(np.arange(len(checked.records)))


def serious(checked):
    return " ".join(finding.text for finding in checked.findings if finding.serious)


def test_columns_are_found_by_name(tmp_path):
    checked = read(tmp_path, "outcome,sex,blood_sugar,age\nYES,m,7.25,61\n")
    assert (cells(checked).tolist(), checked.records.labels.tolist()) == (VALUES[1:2], [1])


def test_a_number_never_stands_for_a_named_class_unless_the_site_says_so(tmp_path):
    coded = CLEAN.replace("no\n", "1\n").replace("yes", "0.0")
    assert "Say what each label means" in serious(read(tmp_path, coded))
    checked = read(tmp_path, coded + "5,5,F,9", classes={"1": "no", "0": "yes"}, skip=["9"])
    assert (checked.records.labels.tolist(), checked.findings) == ([0, 1, 0, 1], [])


def test_a_site_maps_its_own_names_values_and_units(tmp_path):
    text = "Alter;Zucker;Geschlecht;Status\n50;99;w;lebt\n61;<18;männlich;tot\n999;;;tot"
    columns = {
        "age": {"from": "Alter"},
        "blood sugar": {"from": "zucker", "scale": 1 / 18, "values": {"<18": "9"}},
        "sex": {"from": "Geschlecht", "values": {"W": "F", "Männlich": "M"}},
        "outcome": {"from": "Status"},
    }
    classes = {"lebt": "no", "tot": "yes"}
    checked = read(tmp_path, text, columns=columns, classes=classes, missing=["999"])
    np.testing.assert_allclose(cells(checked), [[50, 5.5, 0], [61, 0.5, 1], [np.nan] * 3])
    assert (checked.records.labels.tolist(), checked.findings) == ([0, 1, 1], [])


def test_a_point_beside_decimal_commas_marks_thousands(tmp_path):
    assert cells(read(tmp_path, EUROPEAN + "50;3.529;F;no"))[-1, 1] == 3529
    assert cells(read(tmp_path, CLEAN + "50,3.529,F,no"))[-1, 1] == np.float32(3.529)


def test_a_patient_with_an_empty_or_odd_cell_is_kept_and_no_rare_value_is_quoted(tmp_path):
    odd = ["NaN,5,F,no", "50,,F,no", "50,secret,,no", "50,5,secret,no", "50,5,F,", "50,5,5,F,no"]
    checked = read(tmp_path, CLEAN + CLEAN.partition("\n")[2] * 9 + "\n".join(odd))
    expected = [[np.nan, 5, 0], [50, np.nan, 0], [50, np.nan, np.nan], [50, 5, -1]]
    np.testing.assert_array_equal(cells(checked)[40:], expected)
    told = " ".join(finding.text for finding in checked.findings)
    assert "line 46: no class" in told
    assert "line 47: more cells" in told
    assert "sex: 1 of 43 cells are none of ['F', 'M']" in told
    assert ("secret" in told, serious(checked)) == (False, "")


def cohort(sex=("F", "M"), factor=1.0, offset=0.0):
    sugars = np.random.default_rng(0).lognormal(1.7, 0.3, 100) * factor + offset
    rows = [f"{30 + i % 50},{sugar:.4f},{sex[i % 2]},no" for i, sugar in enumerate(sugars)]
    return "\n".join(["age,blood_sugar,sex,outcome", *rows])


def test_a_category_under_another_name_is_serious(tmp_path):
    assert "such as 'Male' (50)" in serious(read(tmp_path, cohort(("F", "Male"))))
    mostly_women = cohort(("F", "Male")).replace("Male", "F", 44)
    assert "such as 'Male' (6)" in serious(read(tmp_path, mostly_women))


@pytest.mark.parametrize("span", [{"limits": (2, 30)}, {"typical": (2, 10)}])
@pytest.mark.parametrize(("factor", "offset"), [(88.4, 0), (1 / 88.4, 0), (18, 0), (1.8, 32)])
def test_numbers_in_another_unit_are_serious_until_converted(tmp_path, span, factor, offset):
    schema = replace(SCHEMA, columns=(COLUMNS[0], Column("blood_sugar", **span), COLUMNS[2]))
    text = cohort(factor=factor, offset=offset)
    assert "blood_sugar: the median is" in serious(read(tmp_path, text, schema))
    for own in ({"scale": 1 / factor, "offset": -offset / factor}, {"unusual": True}):
        assert read(tmp_path, text, schema, columns={"blood_sugar": own}).findings == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (CLEAN.replace("age", "years"), "has no columns named 'age'"),
        (CLEAN.replace("sex", "Age"), "has 2 columns named 'age'"),
        (CLEAN.replace("outcome", "result"), "4 of 4 records can't be used. .* no class"),
        (CLEAN + "50,5,F,maybe", "1 records have a class that is none of"),
        (EUROPEAN + "50;1.234;F;no\n50;1.5;F;no", "thousands or decimals"),
    ],
)
def test_the_message_names_the_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        open_records(write(tmp_path, text), SCHEMA)


@given(st.integers(0, len(CLEAN)), st.text(',;"\n\r\t\x00 1.-eF', max_size=8))
def test_a_mangled_table_gives_records_or_an_input_error(tmp_path_factory, place, text):
    path = write(tmp_path_factory.getbasetemp(), CLEAN[:place] + text + CLEAN[place:])
    with suppress(InputError):
        records = open_records(path, replace(describe(path).schema, takes_missing=True))
        assert not np.isinf(records.batch(np.arange(len(records)))).any()


def test_a_bare_id_that_never_repeats_may_number_visits_and_claims_no_patient(tmp_path):
    def numbered(ids):
        return "\n".join(f"{line},{n}" for line, n in zip(CLEAN.split(), ["id", *ids], strict=True))

    assert read(tmp_path, numbered([1, 2, 3, 4])).records.unit == "record"
    assert read(tmp_path, numbered([1, 2, 3, 4]), patient="id").records.unit == "patient"
    assert read(tmp_path, numbered([1, 2, 3, 3])).records.unit == "patient"
