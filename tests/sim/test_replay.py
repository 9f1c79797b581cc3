import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from aggregator.settings import InfluxSettings
from aggregator.store.influx import Influx
from fedsense.cli import main
from fedsense.errors import OperationError
from fedsense.recovery import federation
from fedsense.timeline.slots import Step
from sim import datasets, servers
from sim.network import open_transport
from sim.replay import replay
from sim.scores import period_means
from sim.testbed import Options, open_testbed
from tests.support import require


@pytest.fixture(scope="module")
def weather():
    dataset = datasets.load("vlinder")
    return dataset, dataset.sampled(0.6, 1).given


def run(weather, folder, transport="memory", **options):
    folder.mkdir()
    return replay(
        *weather, Options(duration=weather[0].step, seed=5, **options), folder, transport=transport
    )


@pytest.mark.parametrize("broker", ["mosquitto", "embedded"])
def test_mqtt_and_memory_give_the_same_result(weather, tmp_path, monkeypatch, broker):
    if broker == "embedded":
        monkeypatch.setattr(servers, "find", lambda program: None)
    else:
        require(servers.find("mosquitto"), "Mosquitto")
    mqtt, memory = (run(weather, tmp_path / name, name) for name in ("mqtt", "memory"))
    assert np.isfinite([mqtt.owner, mqtt.operator]).all()
    np.testing.assert_array_equal(mqtt.operator, memory.operator)
    np.testing.assert_array_equal(mqtt.owner, memory.owner)


@pytest.mark.parametrize("step", ["5min", "1mo"])
def test_a_history_from_before_1970_is_recovered_alike(weather, tmp_path, step):
    dataset, given = weather
    early, late = (
        run((replace(dataset, step=Step(step), start=start), given), tmp_path / str(start))
        for start in (-1440, 1440)
    )
    assert np.isfinite([early.owner, early.operator]).all()
    assert np.abs(early.operator.value - late.operator.value).mean() < 0.05


def test_a_replay_that_stores_too_little_fails(weather, tmp_path):
    dataset, given = weather
    too_early = replace(dataset, step=Step("1mo"), start=-3800)  # the year 1653
    with pytest.raises(OperationError, match="readings did not reach the stored series"):
        run((too_early, given), tmp_path / "run")


def test_the_protocol_changes_nothing_that_matters(weather, tmp_path):
    dataset, given = weather
    direct = federation.recover(given, dataset.stations, dataset.window, nonnegative=False)
    result = run(weather, tmp_path / "public", noise=False)
    assert np.abs(result.owner.value - direct.owner.value).mean() < 1e-2
    assert np.abs(result.operator.value - direct.operator.value).mean() < 1e-2


def test_aqi36_goes_through_mosquitto_into_influxdb(shared_data, influxdb, capsys, tmp_path):
    require(servers.find("mosquitto"), "Mosquitto")
    url, plot = f"http://127.0.0.1:{influxdb.port}", tmp_path / "replay.png"
    command = f"sim replay beijing-pm25 --outages --json --influxdb {url} --plot {plot}"
    assert main(command.split()) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["cells"] == 20_434
    assert report["owner"]["mae"] <= 10.5
    assert report["operator"]["mae"] <= 12
    assert report["interpolation"]["mae"] == pytest.approx(14.68, abs=0.01)
    assert plot.read_bytes().startswith(b"\x89PNG")
    with closing(Influx(InfluxSettings(url=url))) as influx:
        counts = influx.query("SELECT count(value) FROM recovered, provisional GROUP BY sensor")
    assert (
        sum(series["values"][0][1] for series in counts if series["name"] == "recovered") > 314_000
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--outages", "no record of outages"),
        ("--sampling-rate 1.5", "between 0 and 1"),
        ("--epsilon 0", "--epsilon"),
        ("--influxdb localhost", "must look like"),
        ("--duration soon", "not a length of time"),
        ("--excursion nan", "--excursion"),
        ("--timezone UTC", "--timezone is for your own files"),
    ],
)
def test_bad_arguments_are_named(capsys, flags, cause):
    assert main(["sim", "replay", "vlinder", *flags.split()]) == 2
    assert cause in capsys.readouterr().err


@pytest.fixture
def own_file(tmp_path):
    """Four days from four stations, every ten minutes, as a German spreadsheet saves them."""
    times = pd.date_range("2024-03-01", periods=576, freq="10min")
    wave = 50 + 30 * np.sin(np.arange(576) / 23)
    names = ["Süd/1", "Nord #2", "[b]Ost", "West+"]
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {name: (wave + rng.normal(n, 1, 576)).round(1) for n, name in enumerate(names)}
    )
    table.insert(0, "Zeit", times.strftime("%d.%m.%Y %H:%M"))
    table.to_csv(path := tmp_path / "[red]luft.csv", sep=";", decimal=",", index=False)
    rows = [f"{name},{52 + n / 50},13.4\n" for n, name in enumerate(names)]
    (tmp_path / "stations.csv").write_text("".join(["id,lat,lon\n", *rows]))
    flags = f"--stations {tmp_path}/stations.csv --date-order dmy --transport memory"
    return ["sim", "replay", str(path), *flags.split()]


def replayed(capsys, command, flags):
    assert main([*command, "--json", *flags.split()]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_users_public_readings_are_stored_exactly(own_file, capsys):
    report = replayed(capsys, own_file, "--no-privacy --high 70")
    assert (report["slots"], report["period"]) == (576, "10min")
    assert report["reported"] == {"mae": 0, "rmse": 0, "coverage": 1, "high": 70, "high_bias": 0}
    assert report["operator"]["mae"] < 1.5


def test_private_readings_are_scored_as_the_means_that_they_are(own_file, capsys):
    hourly = replayed(capsys, own_file, "--excursion 0.1")
    assert hourly["period"] == "1h"
    assert hourly["means"]["mae"] < hourly["operator"]["mae"]
    assert hourly["operator"]["coverage"] == hourly["means"]["coverage"]
    detailed = replayed(capsys, own_file, "--excursion 0.1 --duration 10min")
    assert "means" not in detailed
    assert detailed["reported"]["mae"] < 0.15 < hourly["reported"]["mae"]


def test_the_table_shows_traffic_and_the_reported_cells(own_file, capsys):
    assert main([*own_file, "--signal", "pm25"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for words in ("[red]luft.csv", "where a sensor reported", "with a bias of", "and received"):
        assert words in text


def test_a_file_gets_no_excursion_by_default_and_a_missing_one_is_named(own_file, capsys):
    assert main(own_file) == 2
    assert "--excursion" in capsys.readouterr().err
    assert main(["sim", "replay", "vlindr"]) == 2
    assert "vlinder" in capsys.readouterr().err


def test_a_replay_waits_for_messages_that_come_in_parts(weather, tmp_path):
    pair = weather[0].part(sensors=2)
    with (
        open_transport("mqtt", tmp_path, pair.step.start(pair.start)) as transport,
        open_testbed(pair, Options(), transport, tmp_path) as testbed,
    ):
        agent = testbed.sensors[0].agent
        testbed.aggregator.node.tell(pair.stations[0].sensor, "padding", bytes(500_000))
        testbed.flush()
        assert agent.link.bytes_received > 500_000


def test_a_nodes_other_signal_helps_to_fill_its_gaps(tmp_path, capsys):
    rng, times = np.random.default_rng(0), pd.date_range("2024-03-01", periods=700, freq="h")
    fine = (50 + 20 * np.sin(np.arange(700) / 9) + rng.normal(0, 6, (5, 700))).ravel()
    index = pd.MultiIndex.from_product([list("abcde"), times], names=["station", "time"])
    table = pd.DataFrame({"PM2.5": fine, "PM10": 2 * fine + rng.normal(0, 1, fine.size)}, index)
    table.round(1).to_csv(path := tmp_path / "air.csv")
    command = ["sim", "replay", str(path), "--transport", "memory", "--value", "PM2.5"]
    alone = replayed(capsys, command, "--no-privacy")
    together = replayed(capsys, command, "--no-privacy --value PM10")
    assert together["operator"]["mae"] < 0.6 * alone["operator"]["mae"]
    assert together["owner"]["mae"] < 0.8 * alone["owner"]["mae"]  # it has no neighbour's PM10
    assert main([*command, "--value", "PM10", "--excursion", "10"]) == 2
    assert "in this order: PM2.5, PM10" in capsys.readouterr().err


def test_directions_are_scored_around_the_circle(tmp_path, capsys):
    times = pd.date_range("2024-03-01", periods=300, freq="h")
    north = 20 * np.sin(np.arange(300) / 5)
    table = pd.DataFrame({name: (north + n) % 360 for n, name in enumerate("abcd")}, times)
    table.round(1).to_csv(path := tmp_path / "wind.csv", index_label="time")
    command = ["sim", "replay", str(path), "--transport", "memory"]
    report = replayed(capsys, command, "--kind angle --no-privacy")
    assert report["operator"]["mae"] < 3


def test_periods_follow_the_slot_numbers_and_skip_gaps():
    readings = np.array([[1, 2, np.nan, 4, np.nan, np.nan, np.nan, 8]])
    expected = [[1, 3, 3, 3, np.nan, np.nan, np.nan, 8]]
    np.testing.assert_array_equal(period_means(readings, 2, 3), expected)
