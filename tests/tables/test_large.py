import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

import fedsense
from fedsense.cli import main
from fedsense.readings.stations import Station
from fedsense.tables import formats, limits, tiles
from fedsense.tables.frames import read_frame
from fedsense.tables.trial import pooled, score


def network(sensors, slots, seed=0, step="1h"):
    """Each sensor follows one weather with a level and a gain of its own."""
    rng = np.random.default_rng(seed)
    weather = pd.Series(rng.normal(size=slots)).ewm(span=20).mean().to_numpy()[:, None] * 40
    values = rng.uniform(50, 150, sensors) + weather * rng.uniform(0.5, 2, sensors)
    times = pd.date_range("2024-01-01", periods=slots, freq=step, name="time")
    names = [f"s{n:03}" for n in range(sensors)]
    truth = pd.DataFrame(values + rng.normal(0, 1, values.shape), times, names)
    stations = [Station(name, *rng.uniform(50, 51, 2).tolist()) for name in names]
    return truth, truth.mask(rng.random(truth.shape) < 0.1), stations


@pytest.fixture
def small_tiles(monkeypatch):
    def shrink():
        sizes = {"CELLS_FOR_ONE_CORE": 0, "_TILE_CELLS": 0, "_SHORTEST_SPAN": 300}
        for name, size in {**sizes, "_MARGIN": 30, "_LOAN": 90}.items():
            monkeypatch.setattr(tiles, name, size)

    with parallel_config("sequential"):
        yield shrink


@pytest.mark.parametrize("seed", range(8))
def test_tiles_cover_each_cell_once_and_keep_its_time_of_day(small_tiles, seed):
    small_tiles()
    rng = np.random.default_rng(seed)
    _, given, stations = network(rng.choice([1, 5, 120]), rng.integers(301, 1500), seed)
    for sensor in given.columns[:3]:
        first = rng.integers(len(given) - 10) * (seed % 2)
        given.loc[
            ~given.index.isin(given.index[first : first + rng.integers(2, 20) ** 2 // 2]), sensor
        ] = np.nan
    (readings,) = read_frame(given, stations, {})[2]
    covered = np.zeros(readings.grid.values.shape, int)
    for tile in tiles.cut([readings]):
        covered[tile.rows, tile.span] += 1
        grid = tile.of(readings).grid
        own = readings.grid.values[tile.rows, tile.span]
        assert np.array_equal(grid.values[:, tile.own], own, equal_nan=True)
        assert np.isfinite(grid.values).any(axis=1).all()
        slots = np.arange(grid.window.start, grid.window.stop)
        assert np.mean(slots % 24 == grid.times.hour) > 0.6
        assert list(slots[tile.own] % 24) == list(grid.times.hour[tile.own])
    assert (covered == 1).all()


def test_tiles_fill_as_well_as_one_fit_even_before_a_sensor_was_installed(small_tiles):
    truth, given, stations = network(8, 1200)
    given.iloc[:1000, 0] = np.nan
    whole = fedsense.recover_with_intervals(given, stations)
    small_tiles()
    tiled = fedsense.recover_with_intervals(given, stations)
    assert not tiled.values.equals(whole.values)
    assert tiled.values.where(given.notna()).equals(given)
    for part in (slice(0, 1), slice(1, None)):
        one, several = (
            (result.values - truth).abs().where(given.isna()).iloc[:, part].mean(axis=None)
            for result in (whole, tiled)
        )
        assert several < 1.25 * one < 2
    assert tiled.held_back.mae == pytest.approx(whole.held_back.mae, rel=0.25)


def test_signed_directions_stay_signed_in_a_tile_that_has_no_negative_reading(small_tiles):
    small_tiles()
    _, given, stations = network(3, 900)
    given = given * 0.01 + np.where(np.arange(900) < 100, -60, 178.5)[:, None]
    filled = fedsense.recover(given.where(given <= 180), stations, kind="angle")
    assert filled.abs().max(axis=None) <= 180


def test_pooled_trials_score_as_one():
    rng = np.random.default_rng(0)
    truth, lines = rng.normal(size=(2, 100))
    estimate = rng.normal(size=100) + np.array([[0], [-1], [1]])
    first, second, both = (
        score("level", truth[at], estimate[:, at], lines[at])
        for at in (slice(30), slice(30, None), slice(None))
    )
    assert pooled(first, second) == pytest.approx(both)
    assert pooled(None, first) == first


@pytest.fixture
def recover(tmp_path, monkeypatch, capsys):
    """Runs the command with a limit of 1,000 cells. Gives its status, errors and rows parsed."""
    monkeypatch.setattr(limits, "MOST_CELLS", 1000)
    monkeypatch.setattr(formats, "_QUICKLY_READ", 0)
    parse, rows = formats._grid, []
    monkeypatch.setattr(formats, "_grid", lambda *a: rows.append(a[1].count("\n")) or parse(*a))

    def recover(frame, *words):
        frame.to_csv(tmp_path / "in.csv")
        status = main(["recover", str(tmp_path / "in.csv"), "-o", str(tmp_path / "o.csv"), *words])
        return status, capsys.readouterr().err, max(rows)

    return recover


def test_a_wide_file_past_the_limit_is_refused_from_a_sample_of_its_rows(recover):
    status, errors, rows = recover(network(10, 101)[1])
    assert status == 2
    assert "10 sensors by 101 slots of 1h is over the limit" in errors
    assert rows < 50


def test_a_sample_never_refuses_what_the_whole_file_allows(recover):
    assert recover(network(10, 100)[1])[0] == 0
    assert recover(network(10, 400)[1], "--step", "1d")[0] == 0
    assert recover(pd.concat([network(10, 90)[1]] * 2))[0] == 0
    minutes = network(10, 3000, step="1min")[1]
    assert recover(pd.concat([minutes[:200], minutes[240:2800:60], minutes[2800:]]))[0] == 0
    long = network(10, 90)[1].melt(var_name="sensor", ignore_index=False)
    assert recover(long)[0] == 0


def test_a_file_of_minutes_is_not_refused_beside_one_of_hours(recover, tmp_path):
    hours, minutes = network(10, 60)[1], network(10, 600, step="1min")[1]
    hours.set_axis(hours.index - pd.Timedelta(hours=60)).to_csv(tmp_path / "old.csv")
    minutes.to_csv(tmp_path / "new.csv")
    files = [str(tmp_path / name) for name in ("old.csv", "new.csv")]
    assert main(["recover", *files, "-o", str(tmp_path / "o.csv")]) == 0
    assert len(pd.read_csv(tmp_path / "o.csv")) == 70


def test_an_error_while_the_other_processes_start_ends_the_command_cleanly(tmp_path):
    (tmp_path / "in.csv").write_text("1,2\n" * 4_000_000)
    words = ["recover", "in.csv", "--stations", "absent.csv", "-o", "o.csv"]
    command = [sys.executable, "-m", "fedsense", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert done.returncode == 2
    assert done.stderr.startswith("fedsense recover: absent.csv")
    assert "Traceback" not in done.stderr
