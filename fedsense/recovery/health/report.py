"""What an assessment says."""

from typing import Literal

from msgspec import Struct

Problem = Literal["stuck", "unit", "impossible", "gain", "offset", "damped"]
"""
stuck        it varies only by its noise, while its neighbours move or lie far off
unit         it reads on another scale than its neighbours
impossible   it gives codes, or values far below 0 for a concentration
gain         a concentration reads higher or lower, against its neighbours, than it used to
offset       the same for a signed quantity such as temperature
damped       a signed quantity varies far less than it used to, as it would indoors
"""


class Finding(Struct, frozen=True):
    """One problem of one sensor, over slots of the assessed step."""

    sensor: str
    problem: Problem
    since: int
    until: int | None
    """The first slot after it, or None if it goes on."""
    evidence: str
    """A sentence for the operator."""


class GainAndOffset(Struct, frozen=True):
    """Lately, the sensor has read about `gain` times the stations `against`, plus `offset`."""

    gain: float
    offset: float
    against: tuple[str, ...]
    anchored: bool
    """Whether those are public stations, in a region that also has private sensors."""


class Health(Struct, frozen=True):
    sensors: tuple[str, ...]
    findings: tuple[Finding, ...]
    """By sensor, then by time."""
    calibrations: dict[str, GainAndOffset]
    """For each sensor that has enough values, and neighbours that move enough, to tell."""
    unjudged: tuple[str, ...]
    """Sensors whose drift can't be judged yet: that takes two neighbours and 12 days of values."""

    @property
    def current(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.until is None)
