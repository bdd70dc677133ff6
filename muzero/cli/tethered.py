"""`muzero train`, but it saves and stops once its standard input closes, as when a sweep is killed."""

import os
import signal
import sys
import threading

from muzero.cli import main


def _stop_when_input_closes() -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    sys.exit(main(["train", *sys.argv[1:]]))
