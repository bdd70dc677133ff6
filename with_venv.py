"""Run Python in this checkout's own virtual environment, which is made and filled on first use.

python3 with_venv.py launch.py --env cartpole
python3 with_venv.py -m pytest
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
VERSION = (ROOT / ".python-version").read_text().strip()  # the newest that Ray has a build for


def create() -> None:
    """Do nothing if there is one for this version of Python."""
    if any(PYTHON.parent.glob(f"pip{VERSION}*")):
        return
    if PYTHON.exists() and not any(PYTHON.parent.glob(f"python{VERSION}*")):
        sys.exit(f"{VENV} is not for Python {VERSION}. Delete or rename it, and it will be made anew.")
    base = sys.executable if sys.version.startswith(f"{VERSION}.") else shutil.which(f"python{VERSION}")
    if not base:
        sys.exit(f"muzero needs Python {VERSION}. Put python{VERSION} on the PATH.")
    if subprocess.call([base, "-m", "venv", VENV]):
        sys.exit(f"{base} could not make {VENV}: see the message above.")


def pip_install(*arguments: str) -> bool:
    command = [str(PYTHON), "-m", "pip", "install", "--quiet", "-c", "constraints.txt", *arguments]
    path = os.pathsep.join([str(PYTHON.parent), *os.get_exec_path()])
    return not subprocess.call(command, cwd=ROOT, env={**os.environ, "PATH": path}, stdout=sys.stderr)


def install(extras: str) -> None:
    """Do nothing if these extras were installed from the same requirements before."""
    requirements = b"".join((ROOT / name).read_bytes() for name in ("constraints.txt", "pyproject.toml"))
    stamp, wanted = VENV / f"installed-{extras}", hashlib.sha256(requirements).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV}. This takes a few minutes, once.", file=sys.stderr, flush=True)
    if not pip_install("-e", f".[{extras}]", "setuptools", "swig"):
        sys.exit("The installation failed: see pip's message above.")
    # Box2D has no wheel, and an isolated build would not find the SWIG that was just installed.
    if not pip_install("--no-build-isolation", "gymnasium[box2d]"):
        print(f"The landers need a C++ compiler. Once there is one, delete {stamp}.", file=sys.stderr)
    stamp.write_text(wanted)


if __name__ == "__main__":
    create()
    install("all,dev" if sys.argv[1:2] == ["-m"] and sys.argv[2:3] != ["muzero"] else "all")
    if os.name == "nt":  # which has no real exec
        sys.exit(subprocess.call([str(PYTHON), *sys.argv[1:]]))
    os.execv(PYTHON, [str(PYTHON), *sys.argv[1:]])
