"""Run Python in this checkout's own virtual environment, which is made and filled on first use.

python3 with_venv.py launch.py --env cartpole
python3 with_venv.py -m pytest
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras: str) -> None:
    """Do nothing if these extras were installed from the same requirements before."""
    constraints, stamp = ROOT / "constraints.txt", VENV / f"installed-{extras}"
    wanted = hashlib.sha256(constraints.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV}. This takes a few minutes, once.", file=sys.stderr, flush=True)
    if not any(PYTHON.parent.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    command = [str(PYTHON), "-m", "pip", "install", "--quiet", "-c", constraints.name, "-e", f".[{extras}]"]
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("The installation failed: see pip's message above.")
    stamp.write_text(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("muzero needs Python 3.11 or later.")
    install("all,dev" if sys.argv[1:2] == ["-m"] and sys.argv[2:3] != ["muzero"] else "all")
    if os.name == "nt":  # which has no real exec
        sys.exit(subprocess.call([str(PYTHON), *sys.argv[1:]]))
    os.execv(PYTHON, [str(PYTHON), *sys.argv[1:]])
