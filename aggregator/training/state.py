"""training.db in the aggregator's state folder: jobs, their rounds, their sites, and scores."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from msgspec import Struct, field

from aggregator.training import submissions
from aggregator.training.lifecycle import OPEN, JobState
from aggregator.training.submissions import CONFIG, Plan, Submission
from fedsense.errors import InputError
from fedsense.privacy.accounting import Spend
from fedsense.protocol import codec
from fedsense.storage import database
from fedsense.training.calibration import Calibration
from fedsense.training.messages import Declined, Offer, SiteStatus
from fedsense.training.progress import Progress
from fedsense.training.study import Account, Measured

FILE = "training.db"

_MIGRATIONS = [
    """
    CREATE TABLE jobs (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE checkpoints (job TEXT PRIMARY KEY, progress BLOB NOT NULL);
    CREATE TABLE members (job TEXT, site TEXT, record BLOB NOT NULL, PRIMARY KEY (job, site));
    CREATE TABLE rounds (
        job TEXT,
        number INTEGER,
        time REAL NOT NULL,
        sites INTEGER NOT NULL,
        loss REAL NOT NULL,
        accuracy REAL NOT NULL,
        validation_accuracy REAL,
        epsilon REAL,
        PRIMARY KEY (job, number)
    );
    CREATE TABLE scores (
        id INTEGER PRIMARY KEY,
        site TEXT NOT NULL,
        score REAL NOT NULL CHECK (score BETWEEN 0 AND 1),
        answers TEXT NOT NULL,
        recorded_by TEXT NOT NULL,
        time REAL NOT NULL
    )
    """,
    """
    CREATE TABLE submissions (
        name TEXT PRIMARY KEY,
        plan TEXT NOT NULL,
        submitted_by TEXT NOT NULL,
        submitted REAL NOT NULL,
        state TEXT NOT NULL,
        detail TEXT NOT NULL,
        started REAL,
        ended REAL
    );
    CREATE TABLE answers (job TEXT, site TEXT, answer BLOB NOT NULL, PRIMARY KEY (job, site));
    CREATE TABLE accounts (site TEXT PRIMARY KEY, accounts BLOB NOT NULL, time REAL NOT NULL);
    CREATE TABLE policies (digest TEXT PRIMARY KEY, policy TEXT NOT NULL);
    ALTER TABLE scores ADD COLUMN policy TEXT;
    CREATE TABLE audit (
        id INTEGER PRIMARY KEY,
        time REAL NOT NULL,
        done_by TEXT NOT NULL,
        action TEXT NOT NULL,
        subject TEXT NOT NULL,
        detail TEXT NOT NULL
    );
    INSERT INTO audit SELECT NULL, time, recorded_by, 'scored', site, printf('%.3f', score)
    FROM scores ORDER BY id;
    CREATE TRIGGER audit_stays BEFORE UPDATE ON audit
    BEGIN SELECT RAISE(ABORT, 'the audit trail can only be added to'); END;
    CREATE TRIGGER audit_remains BEFORE DELETE ON audit
    BEGIN SELECT RAISE(ABORT, 'the audit trail can only be added to'); END
    """,
]

Answer = Measured | Declined


class JobRecord(Struct):
    """A training job's terms and progress. Its state is in its `Submission`."""

    name: str
    offer: Offer
    model: str
    strategy: str
    rounds: int
    updated: float
    round: int = 0
    own_count: float | None = None  # the noisy count of the aggregator's own records
    own_spent: tuple[Spend, ...] = ()
    calibration: Calibration | None = None
    quantiles: tuple[tuple[float, ...], ...] = ()  # of its log odds, for an evaluation's bins
    model_digest: str | None = None  # the SHA-256 of its ONNX file


class _OldJobRecord(Struct):
    """The fields of version 0.1's record that are now in the queue."""

    offer: Offer
    started: float
    updated: float
    state: JobState
    detail: str


class SiteHistory(Struct):
    """What the aggregator knows of one site in one job."""

    site_status: SiteStatus | None = field(default=None, name="standing")  # as in training.db
    """As of the last reply that was heard."""
    declined: str | None = None
    trusted: bool = False  # whether it has ever left its base noise to the aggregator
    unanswered: int = 0  # steps that it has been asked for since then, and may have sent
    turns: int = 0  # rounds that asked it
    rounds: int = 0  # rounds that counted its update
    published: tuple[Spend, ...] = ()  # those updates, with the noise that the model has on them
    score: float | None = None  # these three as of its last counted round
    multiplier: float | None = None
    weight: float | None = None
    last_round: int | None = None
    asked_to_calibrate: bool = False

    def sent(self, offer: Offer) -> tuple[Spend, ...]:
        """The most that the site can have spent on this job."""
        if (site_status := self.site_status) is None:
            return ()
        unheard = min(self.unanswered, site_status.steps_left)
        sent = [Spend(site_status.multiplier, offer.schedule.sample_rate, unheard)]
        if self.asked_to_calibrate and site_status.calibration_noise:
            sent.append(Spend(site_status.calibration_noise))
        return *site_status.counts, *site_status.steps, *sent


class RoundRecord(Struct, frozen=True):
    """The stored result of one training round.

    `loss` and `accuracy` are the sites' privatised training metrics, smoothed over rounds.
    """

    number: int
    time: float
    sites: int
    loss: float
    accuracy: float
    validation_accuracy: float | None
    epsilon: float | None  # the worst site's so far


def connect(folder: Path) -> sqlite3.Connection:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    db = database.connect(folder / FILE, _MIGRATIONS)
    _queue_old_jobs(db)
    return db


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of the state, which is empty if nothing has run."""
    with ExitStack() as stack:
        version = 0  # also while the file is being created
        if (folder / FILE).exists():
            db = stack.enter_context(closing(database.connect_readonly(folder / FILE)))
            db.execute("BEGIN")
            (version,) = db.execute("PRAGMA user_version").fetchone()
        if version < len(_MIGRATIONS):  # only a writer may upgrade the file, so upgrade a copy
            copy = stack.enter_context(closing(database.connect(None, [])))
            if version:
                db.backup(copy)
            db = copy
            db.executescript(";".join(_MIGRATIONS[version:]))
            _queue_old_jobs(db)
        yield db


def model_file(folder: Path, job: str) -> Path:
    return folder / "models" / f"{job}.onnx"


def bundle_file(folder: Path, digest: str) -> Path:
    return folder / "bundles" / f"{digest}.bundle"


def jobs(db: sqlite3.Connection) -> dict[str, JobRecord]:
    rows = db.execute("SELECT name, record FROM jobs ORDER BY rowid")
    return {name: codec.decode(record, JobRecord) for name, record in rows}


def job(db: sqlite3.Connection, name: str) -> JobRecord:
    if (row := db.execute("SELECT record FROM jobs WHERE name = ?", [name]).fetchone()) is None:
        raise InputError(
            f"the job '{name}' is for {submissions.named(db, name).plan.kind}, not training"
        )
    return codec.decode(row[0], JobRecord)


def site_histories(db: sqlite3.Connection, job: str) -> dict[str, SiteHistory]:
    rows = db.execute("SELECT site, record FROM members WHERE job = ? ORDER BY site", [job])
    return {site: codec.decode(record, SiteHistory) for site, record in rows}


def checkpoint(db: sqlite3.Connection, job: str) -> Progress | None:
    row = db.execute("SELECT progress FROM checkpoints WHERE job = ?", [job]).fetchone()
    return None if row is None else codec.decode(row[0], Progress)


def save(
    db: sqlite3.Connection, record: JobRecord, site_histories: Mapping[str, SiteHistory]
) -> None:
    with database.transaction(db):
        db.execute(
            "INSERT INTO jobs VALUES (?, ?) "
            "ON CONFLICT (name) DO UPDATE SET record = excluded.record",
            [record.name, codec.encode(record)],
        )
        rows = [
            (record.name, site, codec.encode(site_history))
            for site, site_history in site_histories.items()
        ]
        db.executemany("REPLACE INTO members VALUES (?, ?, ?)", rows)


def save_round(db: sqlite3.Connection, job: str, row: RoundRecord, progress: Progress) -> None:
    """A round can be saved once: its noise is never drawn a second time."""
    values = [job, *(getattr(row, field) for field in RoundRecord.__struct_fields__)]
    with database.transaction(db):
        db.execute("INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
        db.execute("REPLACE INTO checkpoints VALUES (?, ?)", [job, codec.encode(progress)])


def answers(db: sqlite3.Connection, job: str) -> dict[str, Answer]:
    rows = db.execute("SELECT site, answer FROM answers WHERE job = ? ORDER BY site", [job])
    return {site: codec.decode(answer, Answer) for site, answer in rows}


def save_answer(db: sqlite3.Connection, job: str, site: str, answer: Answer) -> None:
    with database.transaction(db):
        db.execute("INSERT INTO answers VALUES (?, ?, ?)", [job, site, codec.encode(answer)])


def accounts(db: sqlite3.Connection) -> dict[str, tuple[list[Account], float]]:
    """What each site last said of its budgets, and when."""
    rows = db.execute("SELECT site, accounts, time FROM accounts")
    return {site: (codec.decode(said, list[Account]), time) for site, said, time in rows}


def save_accounts(db: sqlite3.Connection, site: str, said: Sequence[Account], now: float) -> None:
    with database.transaction(db):
        db.execute("REPLACE INTO accounts VALUES (?, ?, ?)", [site, codec.encode(said), now])


def _queue_old_jobs(db: sqlite3.Connection) -> None:
    """Give each job of version 0.1 its row in the queue, which SQL alone can't decode."""
    query = "SELECT name, record FROM jobs WHERE name NOT IN (SELECT name FROM submissions)"
    with database.transaction(db):
        for name, record in db.execute(f"{query} ORDER BY rowid").fetchall():
            old, sites = codec.decode(record, _OldJobRecord), tuple(site_histories(db, name))
            offer, asked = old.offer, old.offer.schedule
            terms = offer.bundle, asked.epsilon, asked.delta, offer.multiplier
            (began,) = db.execute("SELECT min(time) FROM rounds WHERE job = ?", [name]).fetchone()
            plan, ended = Plan(offer.job, "training", sites, *terms), old.updated
            times = began, None if old.state in OPEN else ended
            row = Submission(name, plan, CONFIG, old.started, old.state, old.detail, *times)
            submissions.insert(db, row)
