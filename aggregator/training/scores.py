"""Sites' compliance scores, with their history. Only the operator writes here.

No message from a site carries a score, so a site can't raise its own.
"""

import json
import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct

from aggregator.training import audit, state
from fedsense.errors import InputError
from fedsense.protocol.messages import Name
from fedsense.storage import database
from fedsense.training.compliance import Policy


class ComplianceScore(Struct, frozen=True):
    site: str
    score: float
    answers: dict[str, str]
    by: str
    time: float
    policy: str | None = None  # the digest of the one that made it


def record(
    folder: Path,
    site: str,
    score: float,
    answers: Mapping[str, str] | None = None,
    by: str = "",
    policy: Policy | None = None,
) -> ComplianceScore:
    """Add a score to the site's history. A running job uses it from its next round."""
    if not 0 <= score <= 1:
        raise InputError(f"a score is from 0 to 1, not {score}")
    try:
        msgspec.convert(site, Name)
    except msgspec.ValidationError as error:
        raise InputError(f"{site!r} can't be a site's name") from error
    entry = ComplianceScore(
        site, score, dict(answers or {}), by, time.time(), policy.digest if policy else None
    )
    with closing(state.connect(folder)) as db, database.transaction(db):
        row = site, score, json.dumps(entry.answers), by, entry.time, entry.policy
        db.execute("INSERT INTO scores VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
        under = ""
        if policy is not None:
            text, under = msgspec.json.encode(policy).decode(), f" under the policy {policy.digest}"
            db.execute("INSERT OR IGNORE INTO policies VALUES (?, ?)", [policy.digest, text])
        audit.add(db, audit.AuditEntry(entry.time, by, "scored", site, f"{score:.3f}{under}"))
    return entry


def history(folder: Path, site: str | None = None) -> list[ComplianceScore]:
    """One site's scores or everyone's, oldest first."""
    with state.reading(folder) as db:
        rows = db.execute(
            "SELECT site, score, answers, recorded_by, time, policy FROM scores "
            "WHERE :site IS NULL OR site = :site ORDER BY id",
            {"site": site},
        )
        return [
            ComplianceScore(name, score, json.loads(text), *rest)
            for name, score, text, *rest in rows
        ]


def policy(folder: Path, digest: str) -> Policy:
    """The policy that made some score."""
    with state.reading(folder) as db:
        row = db.execute("SELECT policy FROM policies WHERE digest = ?", [digest]).fetchone()
    if row is None:
        raise InputError("no score was made with a policy of that digest")
    return msgspec.json.decode(row[0], type=Policy)


def current(folder: Path) -> dict[str, float]:
    """The newest score of each site that has one. Any other site counts as 0."""
    with state.reading(folder) as db:
        return newest(db)


def newest(db: sqlite3.Connection) -> dict[str, float]:
    return dict(db.execute("SELECT site, score FROM scores ORDER BY id"))
