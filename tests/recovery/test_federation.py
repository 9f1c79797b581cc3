"""What a user gets from the default solver."""

import numpy as np
import pytest
from msgspec.structs import replace

from fedsense.readings.stations import Station
from fedsense.recovery import federation
from fedsense.recovery.federation import recover, run_rounds
from fedsense.recovery.solvers import SOLVERS
from fedsense.timeline.window import Window
from sim import baselines, datasets
from tests.recovery.networks import error, network, observe

TRUTH, READINGS, STATIONS, WINDOW = network()
GAPS = np.isnan(READINGS)


def run(readings, stations=STATIONS, window=WINDOW, nonnegative=False, **options):
    return recover(readings, stations, window, nonnegative=nonnegative, **options)


def inside(view, truth, cells):
    return ((view.low <= truth) & (truth <= view.high))[cells].mean()


@pytest.fixture(scope="module")
def clean():
    return run(READINGS)


def test_it_beats_both_baselines_and_suspects_nothing(clean):
    ours = error(clean.owner.value, TRUTH, GAPS)
    assert ours < 0.5 * error(baselines.interpolate(READINGS), TRUTH, GAPS)
    assert ours < 0.7 * error(baselines.inverse_distance(READINGS, STATIONS), TRUTH, GAPS)
    assert error(clean.operator.value, TRUTH, GAPS) < 1.05 * ours
    assert not clean.suspects.any()
    assert clean.rounds <= 15


@pytest.mark.parametrize("noise_scale", [0, 0.5])
def test_intervals_cover_about_nine_in_ten(noise_scale):
    truth, readings, stations, window = network(slots=1500)
    values = readings + np.random.default_rng(0).laplace(0, noise_scale, readings.shape)
    result = run(readings, stations, window, values=values, noise_scale=noise_scale)
    for view in (result.owner, result.operator):
        assert 0.85 < inside(view, truth, np.isnan(readings)) < 0.95


@pytest.mark.parametrize(("unit", "zero"), [(1e-6, 0), (100, 1e5)])
def test_the_unit_does_not_matter(clean, unit, zero):
    converted = run(READINGS * unit + zero).owner.value
    assert np.allclose((converted - zero) / unit, clean.owner.value, atol=0.01)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize(("share", "codes"), [(0.01, [5e5, -999, 85]), (0.15, [-999])])
def test_wild_values_are_flagged_and_count_as_gaps(share, codes, nonnegative):
    rng = np.random.default_rng(0)
    wild = (rng.random(GAPS.shape) < share) & ~GAPS
    result = run(np.where(wild, rng.choice(codes, GAPS.shape), READINGS), nonnegative=nonnegative)
    without = run(np.where(wild, np.nan, READINGS), nonnegative=nonnegative)
    assert (result.suspects == wild).all()
    assert error(result.owner.value, TRUTH, GAPS) < 1.03 * error(without.owner.value, TRUTH, GAPS)


@pytest.mark.parametrize(
    ("level", "start"), [(22, 100), (0, 100), (5e5, 0), (-999, 0), (-999, 100)]
)
def test_a_stuck_sensor_is_flagged_and_bends_nobody(level, start):
    stuck, dead, others = READINGS.copy(), READINGS.copy(), GAPS.copy()
    stuck[3, start:], dead[3, start:], others[3] = level, np.nan, False
    result = run(stuck)
    assert result.suspects[3, start:].mean() > 0.95
    assert error(result.owner.value, TRUTH, others) < 1.05 * error(
        run(dead).owner.value, TRUTH, others
    )
    assert error(result.owner.value[3], TRUTH[3], slice(start, None)) < 1.5


def test_a_station_or_slots_with_no_readings_get_wider_intervals(clean):
    readings = READINGS.copy()
    readings[5], readings[:, 200:230] = np.nan, np.nan
    result = run(readings)
    for view, before in ((result.owner, clean.owner), (result.operator, clean.operator)):
        widths, usual = view.high - view.low, (before.high - before.low)[GAPS].mean()
        assert widths[5, :200].mean() > 1.15 * usual
        assert widths[:, 210:220].mean() > 3 * usual
        assert error(view.value[5], TRUTH[5], slice(200)) < 1.5


@pytest.mark.parametrize(("sensors", "slots"), [(2, 300), (3, 50), (10, 50), (60, 50), (130, 60)])
@pytest.mark.parametrize("placed", [True, False])
def test_small_cases_beat_interpolation(sensors, slots, placed):
    truth, readings, stations, window = network(sensors, slots)
    stations = stations if placed else [Station(station.sensor) for station in stations]
    ours, gaps = run(readings, stations, window).owner.value, np.isnan(readings)
    assert error(ours, truth, gaps) < error(baselines.interpolate(readings), truth, gaps)


def test_unrelated_sensors_do_no_worse_than_interpolation():
    walks = np.random.default_rng(0).standard_normal(TRUTH.shape).cumsum(axis=1)
    readings = np.where(GAPS, np.nan, walks)
    plain = error(baselines.interpolate(readings), walks, GAPS)
    assert error(run(readings).owner.value, walks, GAPS) < 1.05 * plain


def test_rain_stays_positive_and_its_dry_spells_are_believed():
    rain = np.maximum(TRUTH - 24, 0).round(1)
    readings = np.where(GAPS, np.nan, rain)
    result = run(readings, nonnegative=True)
    assert min(result.owner.low.min(), result.operator.low.min()) == 0
    assert result.suspects.mean() < 0.002
    assert error(result.owner.value, rain, GAPS) < error(
        baselines.interpolate(readings), rain, GAPS
    )


def test_a_constant_is_recovered():
    result = run(np.where(GAPS, np.nan, 7.0), nonnegative=True)
    assert np.allclose([result.owner.value, result.operator.value], 7, atol=1e-3)
    assert not result.suspects.any()


def test_a_surge_that_every_sensor_sees_is_believed_a_slot_later(clean):
    solver, model = SOLVERS["auto"], clean.models[0]
    values = np.hstack([TRUTH, TRUTH[:, -1:] + 60 + np.random.default_rng(0).random((16, 3))])
    for stop in (401, 402, 403):
        model = solver.track(model, STATIONS, Window(WINDOW.start + stop - 12, 12, 3600))
        model, _ = run_rounds(solver, model, observed := observe(values[:, stop - 12 : stop]))
    assert (
        np.abs(solver.operator_view(model, observed)[0].value[:, -2:] - values[:, -2:]).mean() < 5
    )


def test_a_refit_is_shorter_and_remembers_a_silent_sensor():
    truth, _, stations, window = network(slots=800, missing=0)
    truth[4] += 6
    half = replace(window, slots=400)
    first = run(truth[:, :400], stations, half)
    later = truth[:, 400:].copy()
    later[4] = np.nan
    second = run(later, stations, replace(half, start=half.stop), previous=first.models)
    assert second.rounds < first.rounds / 2
    assert np.abs(second.operator.value[4] - truth[4, 400:]).mean() < 1.2


def test_the_order_of_the_rows_does_not_matter(clean):
    assert (run(READINGS[::-1], STATIONS[::-1]).owner.value[::-1] == clean.owner.value).all()


def test_aqi_36(shared_data):
    dataset = datasets.load("beijing-pm25")
    given, scored = dataset.outages()
    result = run(given, dataset.stations, dataset.window, nonnegative=True)
    assert error(result.owner.value, dataset.readings, scored) < 10
    for view in (result.owner, result.operator):
        assert 0.86 < inside(view, dataset.readings, scored) < 0.94


def test_public_readings_are_exact_beside_private_ones():
    scales = np.where(np.arange(16) % 2, 0.5, 0.0)
    values = READINGS + np.random.default_rng(0).laplace(0, 1, GAPS.shape) * scales[:, None]
    stored = run(READINGS, values=values, noise_scale=scales).operator.value
    assert (stored == READINGS)[::2][~GAPS[::2]].all()
    private = ~GAPS & (scales > 0)[:, None]
    assert error(stored, READINGS, private) < 0.8 * error(values, READINGS, private)


def test_a_plume_is_kept_at_its_station_and_from_the_others():
    plume, gap = READINGS.copy(), READINGS.copy()
    plume[3, 200:208], gap[3, 200:208] = TRUTH[3, 200:208] + 60, np.nan
    result, without = (run(readings, nonnegative=True) for readings in (plume, gap))
    for view, plain in ((result.owner, without.owner), (result.operator, without.operator)):
        assert (view.value[3, 200:208] == plume[3, 200:208]).all()
        assert np.abs(np.delete(view.value - plain.value, 3, axis=0)).max() < 0.3


def test_steady_stations_that_differ_are_not_stuck():
    readings = np.repeat([[40.0], [41.0], [261.8]], 400, axis=1)
    assert (run(readings, STATIONS[:3], nonnegative=True).operator.value == readings).all()


def test_an_owner_with_several_readings_to_a_slot_has_its_gaps_filled(clean):
    fine = np.interp(np.arange(2400), np.arange(400) * 6 + 2.5, TRUTH[0])
    gaps = np.repeat(GAPS[0], 6)
    solver = SOLVERS["auto"]
    view, _ = solver.owner_view(
        solver.field(clean.models[0], "s0000"), np.where(gaps, np.nan, fine)
    )
    assert (view.value == fine)[~gaps].all()
    assert error(view.value, fine, gaps) < error(clean.owner.value[0], TRUTH[0], GAPS[0])


@pytest.mark.parametrize(
    ("nonnegative", "fault"), [(True, lambda own: own / 1000), (False, lambda own: own + 273)]
)
def test_a_lone_sensor_is_believed_once_it_is_mended(nonnegative, fault):
    solver, readings = SOLVERS["auto"], np.append(fault(TRUTH[0, :380]), TRUTH[0, 380:])[None]
    window = replace(WINDOW, slots=380)
    model = run(readings[:, :380], STATIONS[:1], window, nonnegative).models[0]
    for stop in range(381, 388):
        observed = observe(readings[:, stop - 12 : stop])
        model = solver.track(model, STATIONS[:1], Window(WINDOW.start + stop - 12, 12, 3600))
        model, _ = run_rounds(solver, model, observed)
    assert (solver.operator_view(model, observed)[0].value == observed.values).all()


def test_several_processes_give_the_same_result_as_one(monkeypatch, caplog):
    _, readings, stations, window = network(sensors=110, slots=24)
    alone = run(readings, stations, window)
    monkeypatch.setattr(federation, "CELLS_FOR_ONE_CORE", 0)
    with caplog.at_level("INFO"):
        together = run(readings, stations, window)
    assert np.allclose([*together.owner, *together.operator], [*alone.owner, *alone.operator])
    assert caplog.messages[-1] == "Solved 2 of 2 parts"


def test_a_sick_sensor_stays_out_of_the_field_while_its_peers_are_silent():
    readings = READINGS.copy()
    readings[:, 220:224] = np.nan
    readings[3, 200:240] = 5 * TRUTH[3, 200:240]
    stored = run(readings, nonnegative=True).operator.value
    assert np.abs(np.delete(stored - TRUTH, 3, axis=0))[:, 220:224].max() < 5
