import pytest

from fedsense.errors import InputError, OperationError
from fedsense.storage import database

FIRST, SECOND = "CREATE TABLE notes (text)", "ALTER TABLE notes ADD COLUMN author"


def test_an_older_file_is_migrated_and_a_newer_one_refused(tmp_path):
    path = tmp_path / "state.db"
    database.connect(path, [FIRST]).execute("INSERT INTO notes VALUES ('kept')")
    migrated = database.connect(path, [FIRST, SECOND])
    assert migrated.execute("SELECT * FROM notes").fetchall() == [("kept", None)]
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(InputError, match="newer fedsense"):
        database.connect(path, [FIRST])


def test_a_full_disk_is_named_and_corrupts_nothing(tmp_path):
    db = database.connect(tmp_path / "state.db", [FIRST])
    db.execute("INSERT INTO notes VALUES ('kept')")
    db.execute("PRAGMA max_page_count = 5")  # SQLite then fails just as it does on a full disk
    with pytest.raises(OperationError, match=r"state\.db.*full"), database.transaction(db):
        db.executemany("INSERT INTO notes VALUES (?)", [("small",), ("x" * 100_000,)])
    reopened = database.connect(tmp_path / "state.db", [FIRST])
    assert reopened.execute("SELECT * FROM notes").fetchall() == [("kept",)]
    assert reopened.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "state.db").write_text("somebody's notes" * 100)
    with pytest.raises(OperationError, match="not a database"):
        database.connect(path, [FIRST])
    assert path.read_text() == "somebody's notes" * 100


def test_a_state_folder_has_one_holder_at_a_time(tmp_path):
    with database.exclusive(tmp_path), pytest.raises(database.FolderInUse):
        database.exclusive(tmp_path).__enter__()
    database.exclusive(tmp_path).__enter__()


def test_a_reader_that_comes_before_the_first_migration_is_told_so(tmp_path):
    database.connect(tmp_path / "new.db", []).close()
    with pytest.raises(InputError, match="starting for the first time"):
        database.connect_to_tables(tmp_path / "new.db")
