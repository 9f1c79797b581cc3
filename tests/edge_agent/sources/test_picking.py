import json
import subprocess
import sys
from contextlib import closing

import pytest

from fedsense.errors import InputError

NOON = 1_735_732_800  # 2025-01-01 12:00 UTC


@pytest.fixture
def picked(source, collect):
    """The values that a source picks out of `lines`, the last of which must give one."""

    def pick(*lines, count=1, **keys):
        lines = [line if isinstance(line, str) else json.dumps(line) for line in lines]
        printer = source(type="command", command=["printf", r"%s\n", *lines], **keys)
        with closing(printer):
            return [reading.value for reading in collect(printer, count)]

    return pick


def test_codes_are_gaps_where_they_cannot_be_readings(picked):
    cells = "-999", "-9999.0", "-200", "9999", "260*", "NAN", "999"
    assert picked(*cells, signal="pm25") == [999]
    assert picked(*cells, signal="depth", count=3) == [-200, 9999, 999]


def test_codes_are_known_before_any_scale_or_unit(picked):
    assert picked("-32768", "-200", signal="temperature", scale=0.01) == [-2]
    assert picked("999.9", "99", signal="temperature", unit="°F") == [pytest.approx(37.222, 1e-4)]


def test_the_user_names_other_codes_words_and_flags(picked, caplog):
    assert picked("-1", "-1.0", "Calib", "12 c", "3", missing=[-1, "calib", "C"]) == [3]
    assert caplog.text == ""


def test_a_flag_beside_a_reading_makes_it_a_gap(picked):
    messages = [
        {"pm25": 1, "valid": False},
        {"pm25": 2, "PM2.5_QC": "bad"},
        {"pm25": 3, "status": "M", "meta": {"check": 0}},
        {"pm25": 4, "pm10_flag": "invalid", "status": 0, "meta": {"check": 7}},
        {"pm25": 5, "valid": True, "status": {"wifi": "error"}},
    ]
    assert picked(*messages, key="pm25", count=3) == [3, 4, 5]
    assert picked(*messages, key="pm25", missing=["status=m", 0], count=2) == [4, 5]
    assert picked(*messages[2:], key="pm25", missing=["meta.check=7"], count=2) == [3, 5]


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        ({"scale": 0.5, "offset": -40}, 10),
        ({"signal": "temperature", "unit": "K", "scale": 3}, 26.85),
        ({"signal": "temperature", "unit": "degF", "offset": 112}, 100),
        ({"signal": "pm25", "unit": "mg/m3", "scale": 0.001}, 100),
        ({"signal": "o3", "unit": "ppb"}, 196.2),
    ],
)
def test_scale_and_offset_come_first_and_then_the_unit(picked, keys, value):
    assert picked("100", **keys) == [pytest.approx(value, 1e-4)]


def test_a_unit_beside_a_value_is_used_unless_the_settings_convert(picked, caplog):
    rows = [{"value": 2, "unit": unit} for unit in ("°C", "mg/m3", "ug/m3", "counts")]
    assert picked(*rows, signal="pm25", count=3) == [2000, 2, 2]
    assert "a reading in °C" in caplog.text
    assert picked(*rows[1:2], signal="pm25", scale=3) == [6]


def test_a_comma_on_a_line_is_a_decimal_mark_only_if_stated(picked, caplog):
    assert picked("21,40", "21 400", "5") == [5]
    assert "Set `decimal`" in caplog.text
    assert picked("21,40", decimal=",") == [21.4]


def test_json_paths_reach_into_arrays(picked, caplog):
    message = {"node": [{"id": 7}], "values": [{"k": "a", "v": "1.5"}, {"k": "b", "v": 4242}]}
    assert picked(message, key="$.values[?@.k=='a'].v", where={"$.node[0].id": 7}) == [1.5]
    assert picked("[20.5, 40]", key="$[1]") == [40]
    assert picked([{"value": 1}, {"value": 2}], count=2) == [1, 2]
    assert picked(message, {"values": [{"v": 3}]}, key="$.values[*].v") == [3]
    assert "finds several values" in caplog.text
    assert "4242" not in caplog.text


def test_each_failure_reads_differently_and_names_nothing_private(source, collect, tmp_path):
    (tmp_path / "probe.py").write_text(
        "from edge_agent.sources.source import SourceError\n"
        "def read():\n    raise SourceError('read 4242')\n"
    )
    (tmp_path / "codes").write_text("-999")
    expected = {
        "csv: waiting for the file to appear": {"type": "csv", "path": "absent.csv"},
        "file: No such file or directory": {"type": "file", "path": "absent"},
        "file: its values are empty, flagged or codes": {"type": "file", "path": "codes"},
        "command: there is no such program": {"type": "command", "command": ["absent-4242"]},
        "command: exited with status 1.": {"type": "command", "command": ["false", "4242"]},
        "command: nothing has arrived yet": {"type": "command", "command": ["true"]},
        "command: no message yet has the key": {
            "type": "command",
            "command": ["echo", '{"a":4242}'],
        },
        "serial: there is no such port": {"type": "serial", "port": "absent"},
        "modbus-rtu: there is no such port": {"type": "modbus-rtu", "port": "gone", "register": 0},
        "plugin: it reports a fault": {"type": "plugin", "path": "probe.py"},
    }
    for words, keys in expected.items():
        failing = source(**keys)
        collect(failing, until=lambda f=failing, w=words: (f.problem or "").startswith(w))
        assert not any(text in failing.problem for text in ("4242", "/", "absent"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"type": "command", "command": "cat x | head"}, "source.command"),
        ({"type": "stdin", "timezone": "Paris"}, "not a time zone"),
        ({"type": "stdin", "pattern": "T=.*"}, "one group"),
        ({"type": "stdin", "key": "$.a[?(@.b="}, "not a JSONPath query"),
        ({"type": "stdin", "unit": "hPa", "signal": "temperature"}, "°C, °F, K"),
        ({"type": "stdin", "unit": "ft", "signal": "depth"}, "`scale` and `offset`"),
        ({"type": "csv", "path": "a", "pattern": "(.)"}, "no use for `pattern`"),
        ({"type": "mqtt", "topic": "a/#/b"}, "source.topic"),
        ({"type": "plugin"}, "either `path` or `module`"),
        ({"type": "plugin", "path": "absent.py"}, "no such file"),
        ({"type": "http", "url": "node.local/json"}, "should look like"),
        ({"type": "http", "url": "http://a:b@localhost/"}, "`password_file`"),
        ({"type": "influx", "host": "0.0.0.0"}, "needs a `token_file`"),
        ({"type": "modbus-rtu", "port": "tty", "register": 400_001}, "0 to 65535"),
        ({"type": "modbus-rtu", "port": "tty", "register": 1, "key": "t"}, "no use for `key`"),
        ({"type": "usb"}, "source.type"),
    ],
)
def test_bad_settings_are_named(source, keys, cause):
    with pytest.raises(InputError, match=cause):
        source(**keys)


def test_only_the_source_in_use_is_loaded():
    code = """
import sys, pathlib
from edge_agent.sources import open_source
from fedsense.config.source_settings import CsvSettings
open_source(CsvSettings(path=pathlib.Path("absent.csv")), None, "pm25")
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    ours = {name.split(".")[2] for name in loaded if name.startswith("edge_agent.sources.")}
    assert ours == {"csv_file", "messages", "picking", "rotation", "source", "times", "times_read"}
    assert not loaded & {"jsonpath", "line_protocol_parser", "pandas", "pymodbus", "serial"}
