import gzip
import os
import random
import shutil
from itertools import count
from pathlib import Path

import pytest

from edge_agent.sources import origin
from edge_agent.sources.source import BATCH
from edge_agent.sources.times_read import KEPT_BREAKS
from fedsense.config.source_settings import CsvSettings

NOON = 1_735_732_800  # 2025-01-01 12:00 UTC


class Logger:
    """Writes numbered rows, and rotates its file in the ways that logrotate does."""

    def __init__(self, path):
        self.path, self.rows, self.clock = path, 0, count(NOON)
        self.write("time,pm25\n")

    def write(self, text):
        with self.path.open("a") as file:
            file.write(text)
        os.utime(self.path, (next(self.clock),) * 2)

    def log(self, rows):
        self.write("".join(f"{NOON + n},{n}\n" for n in range(self.rows, self.rows + rows)))
        self.rows += rows

    def rotate(self, how):
        copies = sorted(self.path.parent.glob("log.csv.*"), key=lambda p: -int(p.suffixes[1][1:]))
        for copy in copies:
            _, _, number, *rest = copy.name.split(".")
            copy.rename(copy.with_name(".".join(["log.csv", str(int(number) + 1), *rest])))
        first, modified = self.path.with_name("log.csv.1"), self.path.stat().st_mtime
        if how == "truncate":
            shutil.copy2(self.path, first)
            os.truncate(self.path, 0)
            return
        self.path.rename(first)
        if how == "compress":
            first.with_name("log.csv.1.gz").write_bytes(gzip.compress(first.read_bytes()))
            os.utime(first.with_name("log.csv.1.gz"), (modified,) * 2)
            first.unlink()
        self.write("time,pm25\n")


def values(readings):
    return [reading.value for reading in readings]


@pytest.mark.parametrize("seed", range(30))
def test_no_row_is_lost_or_repeated_through_rotations_restarts_and_crashes(source, tmp_path, seed):
    rng, logger = random.Random(seed), Logger(tmp_path / "log.csv")
    keys = {"type": "csv", "path": "log.csv", "key": "pm25"}
    running = source(**keys)
    stored, position = running.poll(), running.position
    for _ in range(60):
        event = rng.choice(["log", "log", "rotate", "poll", "poll", "restart", "crash"])
        if event == "log":
            logger.log(rng.randint(1, 5))
        elif event == "rotate":
            logger.rotate(rng.choice(["rename", "truncate", "compress"]))
        elif event == "poll":
            stored, position = stored + running.poll(), running.position
        else:
            if event == "crash":
                running.poll()
            running.close()
            running = source(position, **keys)
    assert stored + running.poll() == [(n, NOON + n) for n in range(logger.rows)]


def test_a_half_written_row_waits_for_its_end(source, tmp_path):
    logger, csv = Logger(tmp_path / "log.csv"), source(type="csv", path="log.csv", key="pm25")
    logger.write(f"{NOON},12")
    assert csv.poll() == []
    assert "no line end" in csv.problem
    logger.write("3\n")
    assert (csv.poll(), csv.problem) == ([(123, NOON)], None)


def test_carriage_returns_end_rows_with_or_without_a_line_feed(source, tmp_path):
    logger, csv = Logger(tmp_path / "log.csv"), source(type="csv", path="log.csv", key="pm25")
    logger.write(f"{NOON},1\r{NOON + 1},2\r")
    assert values(csv.poll()) == [1, 2]
    logger.write(f"\n{NOON + 2},3\r\n")
    assert values(source(csv.position, type="csv", path="log.csv", key="pm25").poll()) == [3]


def test_rows_written_to_a_renamed_file_count_until_the_writer_moves_on(source, tmp_path):
    logger, csv = Logger(tmp_path / "log.csv"), source(type="csv", path="log.csv", key="pm25")
    csv.poll()
    logger.path = logger.path.rename(tmp_path / "elsewhere.txt")
    (tmp_path / "log.csv").touch()
    assert csv.poll() == []
    logger.log(2)
    logger.path = tmp_path / "log.csv"
    logger.log(1)
    assert values(csv.poll()) == [0, 1, 2]


def test_rows_copied_away_between_two_polls_of_an_empty_file_are_found(source, tmp_path):
    logger, csv = Logger(tmp_path / "log.csv"), source(type="csv", path="log.csv", key="pm25")
    csv.poll()
    logger.log(2)
    logger.rotate("truncate")
    logger.write("time,pm25\n")
    logger.log(1)
    assert values(csv.poll()) == [0, 1, 2]


def test_an_edit_higher_up_repeats_nothing(source, tmp_path):
    logger, csv = Logger(tmp_path / "log.csv"), source(type="csv", path="log.csv", key="pm25")
    logger.log(5)
    csv.poll()
    logger.path.write_text("".join(logger.path.read_text().splitlines(True)[3:]))
    logger.log(4)
    assert values(csv.poll()) == [5, 6, 7, 8]


def test_a_file_a_day_is_followed_by_pattern(source, tmp_path):
    csv = source(type="csv", path="day-*.csv", key="pm25")
    (tmp_path / "day-01.csv").write_text(f"time,pm25\n{NOON},1\n")
    assert values(csv.poll()) == [1]
    (tmp_path / "day-02.csv").write_text(f"pm25,time\n2,{NOON + 1}")
    (tmp_path / "day-03.csv").write_text(f"time,pm25\n{NOON + 2},3\n")
    assert values(source(csv.position, type="csv", path="day-*.csv", key="pm25").poll()) == [2, 3]


def test_a_long_file_comes_in_bounded_batches(source, tmp_path):
    Logger(tmp_path / "log.csv").log(2500)
    csv = source(type="csv", path="log.csv", key="pm25")
    batches = [csv.poll() for _ in range(3)]
    assert max(map(len, batches)) <= BATCH
    assert [reading.value for batch in batches for reading in batch] == list(range(2500))


def test_a_spreadsheets_file_reads_like_a_clean_one(source, tmp_path):
    (tmp_path / "log.csv").write_bytes(
        b'\xef\xbb\xbfRoof logger\r\n\r\nDate;Time;"PM25";\r\n2025/01/01;13:00;1,5;\r\n;;;\r\n'
        b"2025/01/01;13:01;NA;\r\n\0\0\0" + b"2025/01/01; 13:02; 2;\r\n"
    )
    csv = source(type="csv", path="log.csv", key="pm25", timezone="Europe/Paris")
    assert csv.poll() == [(1.5, NOON), (2, NOON + 120)]


def test_sensors_share_a_file_by_column_or_by_row(source, tmp_path):
    (tmp_path / "log.csv").write_text(f"{NOON},007,1,2\n{NOON},7,3,4\n")
    keys = {"type": "csv", "path": "log.csv", "columns": ["time", "id", "a", "b"]}
    assert values(source(**keys, key="a").poll()) == [1, 3]
    assert values(source(**keys, key="b", where={"id": "007"}).poll()) == [2]


def test_the_repeated_hour_stays_in_order_across_a_restart(source, tmp_path):
    logger = Logger(tmp_path / "log.csv")
    keys = {"type": "csv", "path": "log.csv", "key": "pm25", "timezone": "Europe/Paris"}
    logger.write("2025-10-26 02:00,1\n2025-10-26 02:30,2\n")
    csv = source(**keys)
    readings = csv.poll()
    logger.write("2025-10-26 02:00,3\n2025-10-26 02:30,4\n2025-10-26 03:00,5\n")
    readings += source(csv.position, **keys).poll()
    assert [r.time - 1_761_436_800 for r in readings] == [0, 1800, 3600, 5400, 7200]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "waiting for the file"),
        ("time,other\n1735732800,4242\n", "no header yet has a column 'pm25'"),
        ("id,pm25\n1,4242\n", "time_key"),
        ("time,pm25\n01/02/2025 10:00,4242\n", "time_format"),
        ("time,pm25\n1970-01-01 00:01,4242\n", "clock"),
        ("time,pm25\n1735732800,4242ppm\n", "not a number"),
        ("time,pm25\n1735732800,421735732860,4242\n", "more or fewer cells"),
    ],
)
def test_trouble_is_logged_once_without_the_reading(source, tmp_path, caplog, content, cause):
    if content:
        (tmp_path / "log.csv").write_text(content * 3)
    csv = source(type="csv", path="log.csv", key="pm25")
    assert csv.poll() + csv.poll() == []
    assert caplog.text.count(cause) == 1
    assert "4242" not in caplog.text.replace(str(tmp_path), "")


def test_the_origin_names_the_data_and_not_its_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(tmp_path)

    def named(path="log.csv", key="pm25", **keys):
        return origin(CsvSettings(path=Path(path), key=key, **keys))

    assert named() == named(tmp_path / "link/log.csv", "PM25", timezone="UTC", scale=2.0)
    assert named(where={"a": "1", "b": "2"}) == named(where={"B": "2", "a": "1"})
    assert len({named(), named("other.csv"), named(key="pm10"), named(where={"a": "1"})}) == 4


def rows(numbers, spelling="{},{}\n"):
    return "time,pm25\n" + "".join(spelling.format(NOON + n, n) for n in numbers)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_a_file_that_is_written_anew_gives_each_row_once(source, tmp_path, seed, newest_first):
    """It is caught empty or half written, loses old rows, and is saved in other spellings."""
    rng, path = random.Random(seed), tmp_path / "log.csv"
    keys = {"type": "csv", "path": "log.csv", "key": "pm25"}
    running, stored, oldest, count = source(**keys), [], 0, 0
    for _ in range(25):
        oldest, count = rng.randint(oldest, max(oldest, count - 2)), count + rng.randint(0, 4)
        numbers = range(oldest, count)[:: -1 if newest_first else 1]
        text = rows(numbers, rng.choice(["{},{}\n"] * 4 + ["{},{}.0\r\n"]))
        if rng.random() < 0.3:
            (tmp_path / "new").write_text(text)
            (tmp_path / "new").replace(path)
            parts = [""]
        else:
            cut = rng.randrange(len(text))
            parts = ["", text[:cut], text[cut:]]
            path.write_text("")
        for part in parts:
            with path.open("a") as file:
                file.write(part)
            stored += running.poll() if rng.random() < 0.7 else []
            if rng.random() < 0.2:
                running.close()
                running = source(running.position, **keys)
        stored += running.poll()
    assert sorted(values(stored)) == list(range(count))


def test_a_long_file_that_was_empty_for_a_moment_is_not_read_through(source, tmp_path):
    csv, path = source(type="csv", path="log.csv", key="pm25"), tmp_path / "log.csv"
    path.write_text(rows(range(2500)))
    assert len(csv.poll() + csv.poll() + csv.poll()) == 2500
    path.write_text("")
    assert csv.poll() == []
    path.write_text(rows(range(2501)))
    assert values(csv.poll()) == [2500]


def test_older_history_or_a_misdated_row_hides_nothing(source, tmp_path):
    csv, path = source(type="csv", path="log.csv", key="pm25"), tmp_path / "log.csv"
    path.write_text(rows([10, 7_000_000_000, 11]))
    assert len(csv.poll()) == 3
    path.write_text(rows([1, 2, 10, 11, 12], "{},{}.0\n"))
    assert values(csv.poll()) == [1, 2, 12]


def test_a_bookmark_of_version_0_1_is_understood(source, tmp_path):
    position = (
        '{"bookmark":{"offset":23,"digest":"6573253544cd64bf","modified":1735732800000000000},'
        '"columns":["time","pm25"],"latest":1735732801.0}'
    )
    for spelling in ("{},{}\n", "{},{}.0\n"):
        (tmp_path / "log.csv").write_text(rows(range(4), spelling))
        assert values(source(position, type="csv", path="log.csv", key="pm25").poll()) == [2, 3]


def test_a_campbell_loggers_file_needs_no_warning(source, tmp_path, caplog):
    top = '"TOA5","Roof","CR300","7"\r\n"TIMESTAMP","RECORD","AirT"\r\n"TS","RN","Deg C"\r\n'
    top += '"","","Avg"\r\n'
    cells = ["-1.5", '"NAN"', "-7999", "2.5"]
    lines = [f'"2025-01-01 12:00:0{n}",{n},{cell}\r\n' for n, cell in enumerate(cells)]
    (tmp_path / "a-1.dat").write_text(top + "".join(lines[:2]))
    (tmp_path / "a-2.dat").write_text(top + "".join(lines[2:]))
    csv = source(type="csv", path="a-*.dat", key="AirT", timezone="UTC", signal="temperature")
    assert csv.poll() == [(-1.5, NOON), (2.5, NOON + 3)]
    assert (caplog.text, csv.problem) == ("", None)


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (";", ["1,234", "1.5", "1,234"], [1.234, 1.5, 1234]),
        (";", ["1,234", "2,345"], [1.234, 2.345]),
        (";", ["987", "1,012"], [987]),
        (";", ["23,7", "3.529"], [23.7, 3529]),
        (",", ['"1,234"', "1.234", '"1,234.5"', '"1,234"'], [1.234, 1234.5, 1234]),
    ],
)
def test_earlier_rows_settle_the_decimal_mark(source, tmp_path, separator, cells, expected):
    logger, position, found = Logger(tmp_path / "log.csv"), None, []
    for n, cell in enumerate(cells):
        logger.write(f"{NOON + n}{separator}{cell}\n")
        csv = source(position, type="csv", path="log.csv", key="pm25")
        found, position = found + values(csv.poll()), csv.position
    assert found == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,012", "987.5", "1,040"], [1012, 987.5, 1040]),
        (["1,012", "0,987", "1,040"], [1.012, 0.987, 1.04]),
        (["1,012", "987", "1,040"], [987]),
    ],
)
def test_later_rows_settle_a_first_number_that_is_in_doubt(source, tmp_path, cells, expected):
    rows = (f"{NOON + n};{cell}\n" for n, cell in enumerate(cells))
    Logger(tmp_path / "log.csv").write("".join(rows))
    assert values(source(None, type="csv", path="log.csv", key="pm25").poll()) == expected


def test_a_long_run_of_other_sensors_rows_does_not_pass_for_the_end(source, tmp_path):
    others = f"{NOON},b,1\n" * 2500
    (tmp_path / "log.csv").write_text(f"time,id,pm25\n{others}{NOON},a,2\n")
    assert source(type="csv", path="log.csv", key="pm25", where={"id": "a"}).poll() == [(2, NOON)]


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_rows_that_fill_an_earlier_outage_are_read_once(source, tmp_path, seed, newest_first):
    rng, path, order = random.Random(seed), tmp_path / "log.csv", -1 if newest_first else 1
    numbers = range(0, 600 * 900, 600)
    starts = rng.sample(range(1, 890), KEPT_BREAKS)
    late = {numbers[start + n] for start in starts for n in range(rng.randint(1, 9))}
    path.write_text(rows([n for n in numbers if n not in late][::order]))
    first = source(type="csv", path="log.csv", key="pm25")
    assert len(first.poll()) == len(numbers) - len(late)
    path.write_text(rows(numbers[::order]))
    restarted = source(first.position, type="csv", path="log.csv", key="pm25")
    assert sorted(values(restarted.poll())) == sorted(late)
    path.write_text(rows(numbers[::order], "{},{}.0\n"))
    assert restarted.poll() == []


def test_a_copy_that_has_lost_its_seconds_repeats_no_row(source, tmp_path):
    csv, path = source(type="csv", path="log.csv", key="pm25"), tmp_path / "log.csv"
    path.write_text(rows(range(7, 3000, 600)))
    assert len(csv.poll()) == 5
    path.write_text(rows(range(0, 3600, 600)))
    assert values(csv.poll()) == [3000]
