"""SQLite files that survive a power cut, with versioned schemas and one process to a folder."""

import fcntl
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from fedsense.errors import InputError, OperationError
from fedsense.storage.files import SECRET

_REMEDIES = {
    "aggregator.db": "Stop the aggregator. Then run `fedsense restore` on a backup, or move this "
    "file aside with its -wal and -shm files: the devices send again the readings they keep",
    "sensors.db": "Stop the agent, and move this file aside with its -wal and -shm files, leaving "
    "the rest of the folder. The agent then starts a new one. What it had sent is safe",
    "training.db": "Stop the aggregator. Then run `fedsense restore` on a backup, or move this "
    "file aside with its -wal and -shm files: jobs start again, on the budget that is left",
    "ledger.db": "Keep it: it records the privacy that this site has spent, and a new ledger or an "
    "old backup would spend that again. Before starting with either, lower `training.epsilon` by "
    "what it lacks. The aggregator's report has the site's total",
}
_USUAL_REMEDY = "Move it aside with its -wal and -shm files, and restore it from a backup"
_SURROUNDINGS = ("is full", "is locked", "I/O error", "open database file", "readonly database")
"""How SQLite's errors end when the fault is the disk's, a permission's or another program's."""

_opened: dict[Path, None] = {}
"""The files that this process has opened. SQLite's errors don't say which one they are about."""


class FolderInUse(InputError):
    pass


def connect(path: Path | None, migrations: Sequence[str]) -> sqlite3.Connection:
    """Open `path`, or a database in memory, and apply the `migrations` that it lacks.

    A schema's version is the number of scripts applied, so a released script is never edited.
    """
    if path is not None:
        path.touch(SECRET)
        _opened[path] = None
    try:
        db = sqlite3.connect(path or ":memory:", timeout=30, isolation_level=None)
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > len(migrations):
            raise InputError(f"{path} was written by a newer fedsense (schema {found}). Upgrade.")
        for number, script in enumerate(migrations[found:], found + 1):
            db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
    except sqlite3.DatabaseError as error:
        raise OperationError(f"cannot open {path}: {error}") from error
    return db


def connect_readonly(path: Path) -> sqlite3.Connection:
    """Open another process's database for reading, which never blocks its writes."""
    if not path.is_file():
        raise InputError(f"{path} does not exist: nothing has run with this state folder yet")
    _opened[path] = None
    return _read(path)


def connect_to_tables(path: Path) -> sqlite3.Connection:
    """As `connect_readonly`, for a reader that can do nothing with a file that has no tables."""
    with ExitStack() as stack:
        db = stack.enter_context(closing(connect_readonly(path)))
        if db.execute("PRAGMA user_version").fetchone()[0]:
            stack.pop_all()
            return db
    if not path.stat().st_size:
        raise _damaged(path, "it is empty")
    raise InputError(f"{path} has no tables yet: its program is starting for the first time")


@contextmanager
def naming_damage() -> Iterator[None]:
    """If the block fails and a file that it opened is damaged, say which, and what to do.

    Damage can surface as any exception, far from the statement that read the bad bytes.
    """
    _opened.clear()
    try:
        yield
    except Exception as error:
        cause = error.__cause__ if isinstance(error.__cause__, sqlite3.Error) else error
        if isinstance(cause, sqlite3.Error) and str(cause).endswith(_SURROUNDINGS):
            if cause is error:
                raise OperationError(
                    f"cannot use {' or '.join(map(str, _opened))}: {error}"
                ) from error
        elif not isinstance(cause, InputError | OperationError | OSError):
            _check_opened(error)
        raise


def _check_opened(error: Exception) -> None:
    """The smallest first, since to check a large file takes minutes."""
    for path in sorted(filter(Path.is_file, list(_opened)), key=lambda path: path.stat().st_size):
        if fault := _fault(path):
            raise _damaged(path, fault) from error


def _damaged(path: Path, fault: str) -> OperationError:
    remedy = _REMEDIES.get(path.name, _USUAL_REMEDY)
    return OperationError(f"{path} is damaged ({fault}). {remedy}.")


def _fault(path: Path) -> str | None:
    try:
        with closing(_read(path)) as db:
            if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                return "it fails SQLite's integrity check"
            return None if path.stat().st_size else "it is empty"
    except sqlite3.OperationalError:  # such as no permission to read it
        return None
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        return str(error)


def _read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, timeout=30)


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Commit the block's writes together or not at all. A nested block joins the outer one."""
    if db.in_transaction:
        yield
        return
    try:
        with db:
            db.execute("BEGIN IMMEDIATE")
            yield
    except sqlite3.OperationalError as error:
        path = db.execute("PRAGMA database_list").fetchone()[2]
        raise OperationError(f"cannot write {path}: {error}. Earlier data is intact.") from error


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create the state `folder` and hold it against other processes."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUse(f"another fedsense process is using the folder {folder}") from None
        yield
