"""Codes, flags, kinds of quantity, and files that hold several quantities."""

import numpy as np
import pandas as pd
import pytest

import fedsense
from fedsense.cli import main
from fedsense.errors import InputError

TIMES = pd.date_range("2024-01-01", periods=600, freq="10min", name="time")
WAVE = np.sin(np.arange(600) / 20)


def csv(**columns):
    return pd.DataFrame(columns, TIMES[: len(next(iter(columns.values())))]).to_csv()


def with_gaps(values, name):
    gaps = np.random.default_rng(1).random(120).repeat(5) < 0.15
    return pd.Series(values, TIMES, name=name).mask(gaps), gaps


@pytest.mark.parametrize(
    ("readings", "code", "is_gap"),
    [
        ([2, 340, 50], -200, True),
        ([13, 14, 15], 99, True),
        ([10, 350, 180], 999, True),
        ([-3, 4, 20], -127, True),
        ([1001, 998, 1003], 999, False),
        ([80, 95, 70], 99, False),
        ([-90, -101, -80], -99, False),
        ([-700, 900, -1500], -999, False),
    ],
)
def test_a_code_is_told_from_a_reading_by_the_others(read, readings, code, is_gap):
    frame = read(csv(a=[*readings, code, code, *readings]))
    assert list(frame["a"].isna()) == [False] * 3 + [is_gap] * 2 + [False] * 3


def test_one_99_is_a_code_only_far_from_the_rest(read):
    assert read(csv(a=[5, 99, 12]))["a"].isna().sum() == 1
    assert read(csv(a=[5, 99, 40]))["a"].isna().sum() == 0


def test_the_user_names_codes_words_and_flags(read):
    text = csv(a=[5, -1, "E01", 7, 6], qc=[0, 0, 0, 4, 1])
    with pytest.raises(InputError, match=r"'E01' is not a number.*--missing"):
        read(text)
    assert "--missing 'qc=FLAG'" in read(text, missing="E01").attrs["notes"]
    frame = read(text, missing=[-1, "E01", "qc=4"])
    np.testing.assert_array_equal(frame["a"], [5, np.nan, np.nan, np.nan, 6])


def test_a_flag_speaks_of_its_own_column(read):
    frame = read(csv(a=[1, 9, 3], a_valid=[1, 0, 1], b=[4, 5, 3], b_status=["ok", "ok", "fault"]))
    np.testing.assert_array_equal(frame, [[1, 4], [np.nan, 5], [3, np.nan]])


def test_points_among_decimal_commas_are_asked_about(read):
    text = "time;pm;count\n2024-01-01;23,7;3.529\n2024-01-02;21,2;1.884\n"
    with pytest.raises(InputError, match="--decimal"):
        read(text, value="count")
    assert list(read(text, value="count", decimal=",").iloc[:, 0]) == [3529, 1884]


def test_a_loggers_empty_column_of_events_is_no_sensor(read):
    assert list(read(csv(**{"Temp 1": [1, 2], "Temp 2": [2, 1], "Stopped": None}))) == [
        "Temp 1",
        "Temp 2",
    ]


def test_rain_is_not_taken_for_a_sensor_of_something_else(read):
    with pytest.raises(InputError, match="--columns sensors"):
        read(csv(rain=[0, 1], depth=[3, 2]))


def test_a_hard_space_makes_no_second_station(read):
    frame = read({"a.csv": csv(**{"Old Town": [1, 2]}), "s.csv": "id,lat,lon\nOld\u00a0Town,1,2\n"})
    assert frame.attrs["positions"] == {"Old Town": (1, 2)}


@pytest.mark.parametrize(
    ("name", "readings", "options", "hourly"),
    [
        ("wind_dir", [350, 10] * 6, {}, [0, 0]),
        ("vane", [350, 10] * 6, {}, [0, 0]),
        ("wd", ["NNW", "NNE"] * 6, {}, [0, 0]),
        ("vane", [350, 10] * 6, {"kind": "level"}, [180, 180]),
        ("rain_mm", [0, 1, "NR", 2, 0, 0] * 2, {}, [3, 3]),
        ("rain (mm/h)", [0, 1, 0, 2, 0, 0] * 2, {}, [0.5, 0.5]),
        ("rain", [0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4], {}, [2, 4]),
        ("meter", range(12), {}, [5, 11]),
        ("temperature", range(12), {}, [2.5, 8.5]),
        ("LAeq", [60, 70] * 6, {}, [67.4036] * 2),
    ],
)
def test_each_kind_makes_its_own_slots(read, name, readings, options, hourly):
    frame = read(csv(**{name: list(readings)}), step="1h", **options)
    assert list(frame[name]) == pytest.approx(hourly, abs=1e-3)


def test_rain_that_is_exported_twice_falls_once(read):
    assert list(read(csv(rain=[0, 1, 0, 2, 0, 0] * 2) * 2, step="1h")["rain"]) == [3, 3]


@pytest.mark.parametrize("lowest", [0, -180])
def test_a_direction_is_filled_across_north(lowest):
    series, gaps = with_gaps((30 * WAVE - lowest * 2) % 360 + lowest, "direction")
    filled = fedsense.recover(series).to_numpy()
    assert np.abs((filled - 30 * WAVE + lowest + 180) % 360 - 180)[gaps].max() < 10
    assert lowest <= filled.min() <= filled.max() < lowest + 360


def test_a_meter_never_falls():
    used = np.random.default_rng(0).exponential(0.01, 600) * (WAVE > 0)
    series, _ = with_gaps(1500 + used.cumsum(), "gas")
    result = fedsense.recover_with_intervals(series)
    assert result.values.diff().min().item() >= 0
    assert not result.suspect.any(axis=None)


def test_showers_are_kept_and_most_gaps_stay_dry():
    rain = np.random.default_rng(0).exponential(3, 600).round(1) * (WAVE > 0.97)
    series, gaps = with_gaps(rain, "rain_mm")
    estimate = fedsense.recover_with_intervals(series).estimate["rain_mm"]
    assert estimate[~gaps].sum() == series.sum()
    assert (estimate[gaps & (WAVE < 0.5)] == 0).all()


@pytest.mark.parametrize("others", [1, 5])
def test_a_constant_is_filled_with_itself(others):
    frame = pd.DataFrame({f"s{n}": WAVE + n for n in range(others)}, TIMES)
    frame["set"] = with_gaps(5.123456, "set")[0]
    assert set(fedsense.recover(frame)["set"]) == {5.123456}


def test_straight_lines_take_over_where_the_trial_prefers_them():
    knots = np.random.default_rng(0).normal(size=(3, 16))
    truth = np.array([np.interp(np.arange(600), np.arange(16) * 40, own) for own in knots]).T
    gaps = with_gaps(WAVE, "")[1]
    frame = pd.DataFrame(truth, TIMES).mask(np.column_stack([gaps, gaps[::-1], gaps]))
    result = fedsense.recover_with_intervals(frame, solver="gradient")
    assert "straight lines" in " ".join(result.notes)
    assert result.held_back.mae <= 1.05 * result.held_back.interpolation_mae
    lines = frame.interpolate(limit_direction="both")
    assert np.abs(result.values - truth).mean(axis=None) < 1.2 * np.abs(lines - truth).mean(
        axis=None
    )


@pytest.fixture
def two():
    """Two quantities at two sensors, a row for each time and sensor."""
    rows = [
        pd.DataFrame({"sensor": name, "no2": 30 + n + 9 * WAVE, "temp": n - 5 * WAVE}, TIMES)
        for n, name in enumerate("ab")
    ]
    return pd.concat(rows).sort_index(kind="stable").round(2)


def layouts(frame):
    yield {"columns.csv": frame}
    yield {"rows.csv": frame.melt("sensor", var_name="parameter", ignore_index=False)}
    yield {f"{name}.csv": own.drop(columns="sensor") for name, own in frame.groupby("sensor")}
    yield {f"{q}.csv": frame.pivot(columns="sensor", values=q) for q in ("no2", "temp")}
    yield {f"{q}-long.csv": frame[["sensor", q]] for q in ("no2", "temp")}


@pytest.mark.parametrize("layout", range(5))
def test_one_run_fills_every_quantity(two, layout, tmp_path, read, capsys):
    gappy = two.assign(no2=two["no2"].mask(np.arange(1200) % 50 == 7))
    (folder := tmp_path / "in").mkdir()
    for name, table in list(layouts(gappy))[layout].items():
        table.to_csv(folder / name)
    with pytest.raises(InputError, match="--value all"):
        read(folder)
    assert list(read(folder, value="temp").iloc[0]) == [0, 1]
    out, cells = tmp_path / "out.csv", tmp_path / "cells.csv"
    assert (
        main(["recover", str(folder), "--value", "all", "-o", str(out), "--details", str(cells)])
        == 0
    )
    assert "2 quantities" in capsys.readouterr().out
    filled = pd.read_csv(out, index_col="time", parse_dates=True)
    pd.testing.assert_frame_equal(filled, two, atol=0.2, check_freq=False, check_index_type=False)
    assert list(pd.read_csv(cells).query("status == 'filled'")["quantity"]) == ["no2"] * 24


def test_several_quantities_from_python(two):
    assert list(fedsense.recover(two, value="all")) == ["sensor", "no2", "temp"]
    results = fedsense.recover_with_intervals(two, value=["temp", "no2"])
    assert {name: r.values.iloc[0, 1] for name, r in results.items()} == {"temp": 1, "no2": 31}
    with pytest.raises(ValueError, match="Choose one with `value`"):
        fedsense.recover(two)


def test_home_assistants_entities_are_told_apart_by_quantity(read):
    entities = {"sensor.hall_temperature": 20, "sensor.den_temperature": 21, "sensor.den_co2": 600}
    text = "entity_id,state,last_changed\n" + "".join(
        f"{entity},{state},{time}\n" for entity, state in entities.items() for time in TIMES[:3]
    )
    with pytest.raises(InputError, match="'temperature', 'co2'"):
        read(text)
    assert list(read(text, value="temperature")) == list(entities)[:2]


@pytest.mark.parametrize("fails_too", [False, True])
def test_another_quantity_helps_and_the_trial_is_not_flattered(fails_too):
    rng = np.random.default_rng(0)
    truth = 50 + rng.normal(size=600).cumsum() + 3 * rng.normal(size=600)
    no2, gaps = with_gaps(truth, "no2")
    frame = no2.to_frame().assign(co=(no2 if fails_too else truth) / 100)
    result = fedsense.recover_with_intervals(frame, value="no2")
    error = np.abs(result.values.iloc[:, 0] - truth)[gaps].mean()
    assert (error < 1) != fails_too
    assert (result.held_back.mae < 1) != fails_too
    assert fails_too or "chiefly 'co'" in " ".join(result.notes)


def rain(hours):
    start = pd.Timestamp("2024-03-01")
    return "time,rain\n" + "".join(f"{start + pd.Timedelta(hours=h)},0.5\n" for h in hours)


def test_a_sum_that_lacks_regular_readings_is_scaled_up_or_is_a_gap(read):
    hours = [h for h in range(24 * 4 + 6) if h not in (30, 31, 32) and not 50 <= h < 62]
    table = read(rain(hours), step="1d")
    assert list(table.iloc[:, 0]) == pytest.approx([12, 12, np.nan, 12, 3], nan_ok=True)
    assert "scaled up 1 sum" in table.attrs["notes"]
    assert "1 sum lacked over a quarter" in table.attrs["notes"]


def test_the_sums_of_a_gauge_that_writes_only_while_it_rains_stand(read):
    table = read(rain([3, 4, 5, 30, 31, 60, 61, 62, 63]), step="1d")
    assert list(table.iloc[:, 0]) == [1.5, 1, 2]
