"""Whether the code that a run names may be imported.

As Jupyter does for notebooks, a run is signed with a secret of its maker's. The signature covers what the run
names, so it is worth nothing to another user, or once that has been changed.
"""

import contextlib
import hashlib
import hmac
import json
import logging
import modulefinder
import os
import secrets
import tempfile
from collections.abc import Collection
from pathlib import Path

import platformdirs

from muzero.config import Config
from muzero.config.settings import EnvSettings
from muzero.errors import InputError
from muzero.runs.files import Location, read, write_atomically
from muzero.usercode.importing import FACTORY, is_file_reference

SIGNATURE = "signature"
_SECRET_OF_THIS_PROCESS = secrets.token_bytes(32)
_log = logging.getLogger(__name__)


def named_code(config: Config) -> list[tuple[str, str]]:
    """Each with the setting that names it."""
    plug_ins = [(key, reference) for key, references in config.plug_ins.items() for reference in references]
    return [("env.id", config.env.id)] * _leads_to_code(config.env) + plug_ins


def _leads_to_code(env: EnvSettings) -> bool:
    """A plain id names only what this user has installed, unless an argument is a module or a path."""
    if is_file_reference(env.id) or env.id.startswith(FACTORY):  # a factory comes from the caller
        return is_file_reference(env.id)
    text = env.id.removeprefix("openspiel:") + json.dumps(env.kwargs, separators=(",", "="), default=str)
    is_plain_id = env.id.count("/") == text.count("/") and not env.id.startswith("openspiel:")  # ALE/Pong-v5
    return any(mark in text for mark in (":", "\\\\", ".xml")) or ("/" in text and not is_plain_id)


def require_trust(run_dir: Location, config: Config, trust: bool, named_again: Collection[str] = ()) -> None:
    """Call before anything that `config` names is imported. `named_again` are settings that the user gave."""
    code = [(key, reference) for key, reference in named_code(config) if key not in named_again]
    if trust or not code:
        return
    signed = _signatures_in(run_dir)
    for key, reference in code:
        if signed.isdisjoint(_signatures(config, key, reference)):
            again = "name it again with --env, or " * (key == "env.id")
            arguments = f" with {config.env.kwargs!r}" * bool(config.env.kwargs and key == "env.id")
            raise InputError(
                f"{run_dir} would run the code {reference!r}{arguments}, and is not signed as a run of "
                f"yours. If you trust that code, {again}pass --trust (trust=True in Python). `muzero trust` "
                "signs the run for good."
            )


def sign(run_dir: Location, config: Config) -> None:
    """Earlier signatures stay, for the checkpoints that name a file's earlier place."""
    if code := named_code(config):
        _make_secret()
        new = {each for key, reference in code for each in _signatures(config, key, reference)}
        write_atomically(
            run_dir / SIGNATURE, "\n".join([*sorted(_signatures_in(run_dir) | new), ""]).encode()
        )


def _signatures_in(run_dir: Location) -> set[str]:
    try:
        return set(read(run_dir / SIGNATURE).decode(errors="replace").split())
    except FileNotFoundError:
        return set()


def _signatures(config: Config, key: str, reference: str) -> list[str]:
    """One of the name; and for a file one of its content, which still holds once it has moved."""
    facts = [reference]
    location, _, name = reference.rpartition(":")
    if is_file_reference(reference) and Path(location).is_file():
        with contextlib.suppress(Exception):  # a file that cannot be parsed is known by its name alone
            facts.append(f"{_digest_with_neighbours(Path(location))} {name}")
    arguments = config.env.kwargs if key == "env.id" else {}
    messages = (
        json.dumps([key, kind, fact, arguments], sort_keys=True, default=str)
        for kind, fact in enumerate(facts)
    )
    return [hmac.new(_secret(), message.encode(), "sha256").hexdigest() for message in messages]


def _digest_with_neighbours(path: Path) -> str:
    """Of a file, and of those in its folder that it would import. Nothing is run."""
    finder = modulefinder.ModuleFinder([str(path.parent)])
    finder.run_script(str(path))
    files = [finder.modules[name].__file__ for name in sorted(finder.modules)]  # type: ignore[attr-defined]
    return " ".join(hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in files if file)


def _secret_file() -> Path:
    return platformdirs.user_data_path("muzero", appauthor=False) / "secret"


def _secret() -> bytes:
    with contextlib.suppress(OSError):
        if len(secret := _secret_file().read_bytes()) >= len(_SECRET_OF_THIS_PROCESS):
            return secret
    return _SECRET_OF_THIS_PROCESS


def _make_secret() -> None:
    path = _secret_file()
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent) as file:  # which only its owner can read
                file.write(_SECRET_OF_THIS_PROCESS)
                file.flush()
                os.fsync(file.fileno())
                with contextlib.suppress(FileExistsError):  # of runs that start together, the first wins
                    os.link(file.name, path)
    except OSError as error:
        _log.warning(
            "Cannot keep a secret in %s (%s), so opening this run will need --trust.", path, error.strerror
        )
