"""The command line. Commands import what they need when they run, so that --help is quick."""

import contextlib
import sys
import time
from collections.abc import Callable, Sequence

from muzero.cli import commands
from muzero.cli.parsing import parse
from muzero.errors import InputError, RunError


def main(
    arguments: Sequence[str] | None = None, callback: Callable[[dict[str, float]], object] | None = None
) -> int:
    started = time.monotonic()
    try:
        options = parse(list(sys.argv[1:] if arguments is None else arguments))
        command = options.pop("command").replace("-", "_")
        return (
            commands.train(options, started, callback)
            if command == "train"
            else getattr(commands, command)(options)
        ) or 0
    except (InputError, RunError, OSError) as error:
        with contextlib.suppress(OSError):
            print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # it has closed
                from muzero.monitoring.console import discard_output

                discard_output(stream)
