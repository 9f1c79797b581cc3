"""The front door of the `fedsense` command.

Each program lists its commands under the `fedsense.commands` entry point. Only the module of the
command that was typed is imported, so a sensor's process never loads the server's libraries.
"""

import argparse
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import entry_points, version
from types import ModuleType
from typing import NamedTuple

from fedsense.errors import InputError, OperationError
from fedsense.storage import database


class Command(NamedTuple):
    """A command, whose `module` has `add_arguments(parser)` and `run(args) -> int | None`."""

    name: str
    summary: str
    module: str
    extra: str | None = None


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    # The matrices here are small: BLAS threads only spin, and cost a Pi its memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    commands = [c for program in entry_points(group="fedsense.commands") for c in program.load()]
    typed = next((c for c in commands if words[: len(c.name.split())] == c.name.split()), None)
    if typed is None:
        return _explain(commands, words)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that every scope is left
    try:
        with database.naming_damage():
            return _run(typed, words[len(typed.name.split()) :])
    except (InputError, OperationError, OSError) as error:
        if not isinstance(error, BrokenPipeError):
            print(f"fedsense {typed.name}: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130


def _run(command: Command, words: list[str]) -> int:
    try:
        module = _load(command.module)
        parser = argparse.ArgumentParser(f"fedsense {command.name}", description=command.summary)
        module.add_arguments(parser)
        return module.run(parser.parse_args(words)) or 0
    except ModuleNotFoundError as error:
        if command.extra is None:
            raise
        raise InputError(
            f"this needs the {command.extra} extra, as there is no module {error.name!r}. "
            f'In the folder that you cloned, run: pip install ".[{command.extra}]"'
        ) from error


def _load(name: str) -> ModuleType:
    """Libraries make many objects that last, and the collector would visit them again and again."""
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]


def _explain(commands: list[Command], words: list[str]) -> int:
    """List the commands, or those of the family (`sim`, `datasets`) that was named."""
    if words == ["--version"]:
        print(f"fedsense {version('fedsense')}")
        return 0
    family = [c for c in commands if words[:1] == c.name.split()[:1]]
    rest = words[1:] if family else words
    asked = rest[:1] in ([], ["-h"], ["--help"], ["help"])
    lines = [] if asked else [f"fedsense: there is no command '{' '.join(words[:2])}'", ""]
    lines += ["usage: fedsense COMMAND [--help]", ""]
    lines += [f"  {c.name:<20}{c.summary}" for c in sorted(family or commands)]
    print("\n".join(lines), file=sys.stdout if asked else sys.stderr)
    return 0 if asked else 2
