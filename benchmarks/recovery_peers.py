"""`fedsense recover` beside centralised tools on AQI-36: error, and CPU time on one thread.

fedsense is timed as a whole process, from a file to a file. A peer is timed for its fit and filling
alone. It needs statsmodels. PyPOTS wants its own environment: name its Python with `--pypots`.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def dynamic_factor(readings: pd.DataFrame) -> np.ndarray:
    from statsmodels.tsa.statespace.dynamic_factor_mq import DynamicFactorMQ

    fitted = DynamicFactorMQ(readings.reset_index(drop=True), factors=12).fit(maxiter=10)
    return fitted.predict(information_set="smoothed").to_numpy()


def saits(readings: pd.DataFrame, length: int = 36) -> np.ndarray:
    import torch
    from pypots.imputation import SAITS

    torch.manual_seed(0)
    scaled = ((readings - readings.mean()) / readings.std()).to_numpy()
    padded = np.pad(scaled, ((0, -len(scaled) % length), (0, 0)), constant_values=np.nan)
    sensors = readings.shape[1]
    overlapping = np.array([padded[at : at + length] for at in range(0, len(padded) - length, 6)])
    sizes = {"d_model": 128, "n_heads": 4, "d_k": 32, "d_v": 32, "d_ffn": 128}
    model = SAITS(length, sensors, n_layers=2, **sizes, dropout=0.1, epochs=60, device="cpu")
    model.fit({"X": overlapping})
    filled = model.impute({"X": padded.reshape(-1, length, sensors)}).reshape(-1, sensors)
    return filled[: len(scaled)] * readings.std().to_numpy() + readings.mean().to_numpy()


PEERS = {
    "dynamic_factor": (dynamic_factor, "statsmodels.tsa.statespace.dynamic_factor_mq"),
    "saits": (saits, "pypots.imputation"),
}


def cpu_seconds(command: list[object]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        list(map(str, command)), env=os.environ | ONE_THREAD, check=True, stdout=sys.stderr
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(pypots: Path | None, folder: Path) -> None:
    from sim import datasets
    from sim.datasets import cache

    dataset, source = datasets.load("beijing-pm25"), cache.locate("beijing-pm25")
    scored, given, out = (
        dataset.outages().scored,
        source / "readings-with-outages.csv",
        folder / "out.csv",
    )
    ours = ["-m", "fedsense", "recover", given, "--stations", source / "stations.csv", "-o", out]
    peer = ["-m", "benchmarks.recovery_peers", "--peer"]
    commands = {
        "`fedsense recover`": [sys.executable, *ours],
        "statsmodels DynamicFactorMQ": [sys.executable, *peer, "dynamic_factor", given, out],
    }
    if pypots:
        commands["PyPOTS SAITS"] = [pypots, *peer, "saits", given, out]
    print("| Method | MAE | RMSE | CPU s |\n|---|---|---|---|")
    for name, command in commands.items():
        seconds = cpu_seconds(command)
        if "--peer" in command:
            seconds = float(out.with_suffix(".seconds").read_text())
        filled = pd.read_csv(out)[[station.sensor for station in dataset.stations]].to_numpy().T
        errors = (filled - dataset.readings)[scored]
        mae, rmse = np.abs(errors).mean(), np.sqrt((errors**2).mean())
        print(f"| {name} | {mae:.2f} | {rmse:.2f} | {seconds:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pypots", type=Path, metavar="PYTHON")
    parser.add_argument("--peer", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        name, given, out = args.peer
        readings = pd.read_csv(given, index_col=0)
        fill, library = PEERS[name]
        import_module(library)
        began = time.process_time()
        filled = fill(readings)
        Path(out).with_suffix(".seconds").write_text(str(time.process_time() - began))
        pd.DataFrame(filled, readings.index, readings.columns).to_csv(out)
    else:
        with TemporaryDirectory() as folder:
            compare(args.pypots, Path(folder))


if __name__ == "__main__":
    main()
