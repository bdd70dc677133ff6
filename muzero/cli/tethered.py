"""`muzero train`, but it saves and stops once its standard input closes, as when a sweep is killed.

Its first argument is a file that gets a copy of each line of metrics.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from muzero.cli import main


def _stop_when_input_closes() -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    with Path(sys.argv[1]).open("a", buffering=1) as copies:
        sys.exit(main(["train", *sys.argv[2:]], lambda line: print(json.dumps(line), file=copies)))
