"""`fedsense recover` on every core: a large file, files at each limit, and one past the limits.

The readings are synthetic, with two decimals, and a fifth of them are missing in runs. Memory is
the peak over time of all the command's processes together.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import pyarrow.csv
from scipy.signal import lfilter

from benchmarks._markdown import begin, show

SHAPES = [
    "360x8759",
    "2283x8759",
    "10000x2000",
    "100x200000",
    "20x1000000",
    "2500x8759",
    "21x1000000",
]


def write(sensors: int, slots: int, folder: Path) -> None:
    """Twelve slow waves cross the map, and each sensor has a fading residual of its own."""
    rng = np.random.default_rng(0)

    def fading(count: int, kept: float) -> np.ndarray:
        return lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.standard_normal((count, slots)))

    places = rng.uniform(0, np.sqrt(sensors) / 20, (sensors, 2))
    waves = np.cos(places @ rng.normal(0, 4, (2, 12)) + rng.uniform(0, 7, 12))
    level = 0.25 * waves @ fading(12, 0.97) + 0.15 * fading(sensors, 0.7)
    readings = np.where(fading(sensors, 0.9) > 0.84, np.nan, np.round(40 * np.exp(level), 2))
    names = [f"s{n:05}" for n in range(sensors)]
    times = pd.date_range("2001-01-01", periods=slots, freq="1h" if slots < 10**5 else "10min")
    columns = [times.astype(str), *(pyarrow.array(row, from_pandas=True) for row in readings)]
    pyarrow.csv.write_csv(pyarrow.table(columns, ["time", *names]), folder / "readings.csv")
    stations = pd.DataFrame(places + 40, pd.Index(names, name="sensor"), ["latitude", "longitude"])
    stations.to_csv(folder / "stations.csv")


def measure(folder: Path) -> list[str]:
    words = ["recover", "readings.csv", "--stations", "stations.csv", "-o", "filled.csv"]
    began, peak = time.monotonic(), 0
    command = psutil.Popen(
        [sys.executable, "-m", "fedsense", *words], cwd=folder, stdout=sys.stderr
    )
    while command.poll() is None:
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired, subprocess.TimeoutExpired):
            family = [command, *command.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in family))
            command.wait(0.1)
    outcome = {0: "filled", 2: "refused"}.get(command.returncode, "failed")
    return [outcome, f"{time.monotonic() - began:.1f}", f"{peak / 2**30:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, metavar="SENSORSxSLOTS")
    shapes = parser.parse_args().shapes
    begin("Sensors x slots", "Outcome", "Wall s", "Peak GB")
    for shape in shapes:
        sensors, slots = map(int, shape.split("x"))
        with TemporaryDirectory() as folder:
            write(sensors, slots, Path(folder))
            show(f"{sensors:,} x {slots:,}", *measure(Path(folder)))


if __name__ == "__main__":
    main()
