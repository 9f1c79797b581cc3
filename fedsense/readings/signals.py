"""The quantities that fedsense knows by name. A custom signal states the same facts in config."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from fedsense.readings import units

Kind = Literal["level", "angle", "total", "amount", "rate", "decibels"]
"""How readings combine. `fedsense.readings.kinds` has the rules.

A `level` is averaged, as a temperature is. An `angle` is in degrees, and 360 is 0. A `total` is a
running total, as on a meter. An `amount` is what came since the last reading, as rain does, and is
often nothing. A `rate` is often nothing too, but is averaged. `decibels` are averaged by their
energy.
"""
KINDS: tuple[Kind, ...] = get_args(Kind)


class Quantity(NamedTuple):
    """A physical quantity of the catalogue.

    `excursion` is the change in one reading, in `unit`, that the default noise hides.

    No working sensor reads outside `low` to `high`. A monitor may read a little below zero, so
    `low` can be negative for a quantity that is `nonnegative`. `molar_mass` is a gas's, in g/mol.
    """

    unit: str
    excursion: float
    nonnegative: bool
    low: float = -math.inf
    high: float = math.inf
    kind: Kind = "level"
    molar_mass: float | None = None

    def conversion_from(self, unit: str) -> units.Conversion:
        """From `unit` to this quantity's own, or `InputError` if there is no way."""
        return units.conversion(unit, self.unit, self.molar_mass)

    def range_in(self, unit: str) -> tuple[float, float]:
        """`low` and `high` in another unit, or `InputError` if there is no way."""
        scale, offset = self.conversion_from(unit)
        return (self.low - offset) / scale, (self.high - offset) / scale


# The ranges are wide of the world's records and of common sensors' full scales. An excursion is
# about what one household or vehicle beside a sensor adds for an hour.
QUANTITIES = {
    "pm1": Quantity("µg/m³", 10.0, True, -50, 5_000),
    "pm25": Quantity("µg/m³", 10.0, True, -50, 5_000),
    "pm10": Quantity("µg/m³", 15.0, True, -50, 20_000),
    "co": Quantity("mg/m³", 0.2, True, -5, 1_200, molar_mass=28.01),
    "so2": Quantity("µg/m³", 2.0, True, -50, 30_000, molar_mass=64.07),
    "no": Quantity("µg/m³", 5.0, True, -50, 5_000, molar_mass=30.01),
    "no2": Quantity("µg/m³", 5.0, True, -50, 5_000, molar_mass=46.01),
    "nox": Quantity("µg/m³", 10.0, True, -50, 8_000, molar_mass=46.01),  # as NO2
    "o3": Quantity("µg/m³", 5.0, True, -50, 2_000, molar_mass=48.00),
    "co2": Quantity("ppm", 50.0, True, 0, 50_000, molar_mass=44.01),
    "temperature": Quantity("°C", 0.5, False, -90, 90),
    "dew-point": Quantity("°C", 0.5, False, -90, 60),
    "sea-temperature": Quantity("°C", 0.2, False, -5, 45),
    "humidity": Quantity("%", 2.0, True, 0, 110),
    "pressure": Quantity("hPa", 0.5, True, 300, 1_200),
    "noise": Quantity("dB(A)", 3.0, True, 0, 160, "decibels"),
    "wind-speed": Quantity("m/s", 0.5, True, 0, 115),
    "wind-gust": Quantity("m/s", 0.5, True, 0, 115),
    "wind-direction": Quantity("°", 22.5, True, 0, 360, "angle"),
    "rain": Quantity("mm", 0.2, True, 0, 2_000, "amount"),
    "rain-rate": Quantity("mm/h", 0.2, True, 0, 2_500, "rate"),
}

# Patterns over a name's lower-case words. The first that fits wins, so narrow ones come first.
_SPELLINGS = {
    "pm25": r"pm ?2 ?5|pm02|pm2p5|fine particulate matter",
    "pm10": r"pm ?10(?: 0)?",
    "pm1": r"pm ?0?1(?: 0)?",
    "co2": r"r?co ?2|carbon dioxide",
    "no2": r"no ?2|nitrogen dioxide",
    "so2": r"so ?2|sul(?:f|ph)ur dioxide",
    "nox": r"no ?x|nitrogen oxides",
    "o3": r"o ?3|ozone?",
    "co": r"co|carbon monoxide",
    "no": r"^no(?= *$| gt| ug| μg| ppb)|nitric oxide|nitrogen monoxide",
    "dew-point": r"dew ?p(?:oin)?t|dewp",
    "sea-temperature": r"sst|wtmp|sea (?:surface |water )?temp(?:erature)?",
    "wind-direction": r"wind ?(?:from )?dir(?:ec|ection)?|wdir|^wd|windrichtung|wind bearing",
    "wind-gust": r"(?:wind ?)?gusts?|^gst",
    "wind-speed": r"wind ?sp(?:ee)?d|wsp[dm]|^ws|windgeschwindigkeit",
    "rain-rate": r"(?:rain(?:fall)?|precip(?:itation)?) ?(?:rate|intensity|(?:mm|in) hr?)",
    "rain": r"rain(?:fall)?|precip(?:itation)?|prcp|niederschlag",
    "humidity": r"(?:rel(?:ative)? ?)?hum(?:idity)?|rh|rhum|luftfeuchte",
    "pressure": r"(?:air)?pres(?:s|sure)?|baro(?:meter)?|luftdruck",
    "temperature": r"(?:air)?temp(?:erature?)?|temp[cf]|atmp",
    "noise": r"noise|la?eq|sound level",
}
_ANY = "|".join(_SPELLINGS.values())
_ANGLE = r"direction|dir|bearing|heading|azimuth|mwd"
_TOTAL = r"cumul(?:ative|ated)?|accum(?:ulated)?|running total|odometer|counter|meter reading"


def quantity_named(name: str) -> str | None:
    """The key in `QUANTITIES` of what a column or signal is named after: `NO2(GT)` gives `no2`.

    A name says nothing of the unit: `temp_f` is `temperature` too.
    """
    words = _words(name)
    if not _has(words, _ANY):  # as with each of a wide table's thousands of sensors
        return None
    return next((key for key, pattern in _SPELLINGS.items() if _has(words, pattern)), None)


@lru_cache(maxsize=256)
def kind_named(name: str) -> Kind | None:
    """The kind that a name shows, or None if it shows none."""
    words, key = _words(name), quantity_named(name)
    if _has(words, _TOTAL):
        return "total"
    if key is not None:
        return QUANTITIES[key].kind
    return "angle" if _has(words, _ANGLE) else None


def _words(name: str) -> str:
    """`windSpeed_avg` is `wind speed avg`."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]+", " ", name.casefold()).strip()


def _has(words: str, pattern: str) -> bool:
    return re.search(rf"\b(?:{pattern})\b", words) is not None
