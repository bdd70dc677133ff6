"""Train an agent. The same program as `muzero train`."""

import sys

from muzero.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
