import json
import time

import pytest

from fedsense.cli import main


@pytest.fixture
def status(city, capsys, monkeypatch):
    town = city(4)
    config = town.settings[0].state.parent / "aggregator.yaml"
    config.write_text("{state: shard0, broker: {}}")
    monkeypatch.setattr(time, "time", town.clock.time)

    def ask(*flags):
        return main(["status", "-c", str(config), *flags]), capsys.readouterr().out

    return town, ask


def test_status_names_who_is_silent_and_what_is_pending(status):
    town, ask = status
    town.run(2)
    town.unplug("s003")
    town.run(1, patience=10)
    code, text = ask()
    assert code == 0
    assert "pm25/0: up to date, lag 0 s" in text
    assert "s003: silent, seen 60 min ago" in text
    town.feed("s001", range(-600, 0))
    town.network.run(lambda: town.status().backlog, 2)
    town.network.tap = lambda node, topic, payload: []
    town.wait(3)
    assert "344 earlier values have yet to come" in ask()[1]
    assert "earlier slots have yet to be computed" in ask()[1]
    assert json.loads(ask("--json")[1])["shards"][0]["groups"][0]["pending"] >= 599


def test_status_fails_once_the_aggregator_has_stopped(status):
    town, ask = status
    town.stop_aggregator()
    code, text = ask()
    assert code == 1
    assert "not running" in text


def test_status_names_a_sensor_that_has_stopped_while_its_device_is_online(status):
    town, ask = status
    town.run(6)
    assert "No recent readings" not in ask()[1]
    town.run(4, dead={"s002"}, patience=11)
    assert "s002: online" in ask()[1]
    assert "No recent readings from: s002 (pm25)\n" in ask()[1]
