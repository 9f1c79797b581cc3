"""`recorded.py FOLDER WORDS...` is `fedsense WORDS...`, with a pickle in FOLDER for each factor
step and clipped sum that it computes: the processor, the arguments and the result."""

import itertools
import pickle
import platform
import sys
from pathlib import Path

from fedsense.cli import main
from fedsense.recovery.solvers import SOLVERS
from fedsense.storage.files import write_bytes


def recording(function, folder, skipped=0):
    numbers = itertools.count()

    def record(*arguments):
        result = function(*arguments)
        call = pickle.dumps((platform.machine(), arguments[skipped:], result))
        write_bytes(folder / f"{function.__name__}-{next(numbers)}.pickle", call, 0o600)
        return result

    return record


if __name__ == "__main__":
    folder, words = Path(sys.argv[1]), sys.argv[2:]
    SOLVERS["auto"].sensor_step = recording(SOLVERS["auto"].sensor_step, folder)
    if "training:" in Path(words[-1]).read_text():
        from fedsense.training.network import NeuralNetwork

        NeuralNetwork.clipped_sum = recording(NeuralNetwork.clipped_sum, folder, skipped=1)
    sys.exit(main(words))
