"""Brings the user's own Python files to nodes that lack them.

Only modules that the launch check imported travel, so nothing else in the user's folders leaves them.
"""

import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from muzero.usercode import importing


class UserCode(NamedTuple):
    working_dir: Path
    named: dict[str, Path]  # the files that settings name
    sources: dict[Path, bytes]


_adopted: list[UserCode] = []


def running_code(*references: str | None) -> UserCode:
    """An actor passes on what it was sent, since the files may have been edited since."""
    return _adopted[-1] if _adopted else pack_user_code(*references)


def pack_user_code(*references: str | None) -> UserCode:
    locations = [each.rpartition(":")[0] for each in references if each and importing.is_file_reference(each)]
    named = {location: Path(location).resolve() for location in locations}
    folders = [Path.cwd(), *(path.parent for path in named.values())]
    installed = [Path(__file__).parents[1], *map(Path, map(sysconfig.get_path, ("stdlib", "purelib")))]
    files = [str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values())]
    own = [
        path
        for path in map(Path, files)
        if path.suffix == ".py"
        and "site-packages" not in path.parts
        and any(map(path.is_relative_to, folders))
        and not any(map(path.is_relative_to, installed))
    ]
    return UserCode(Path.cwd(), named, {path: path.read_bytes() for path in own if path.is_file()})


def adopt_user_code(code: UserCode) -> None:
    """Use this node's copy of the files if it is the same, since data may lie beside it; else write one."""

    def in_working_dir(path: Path) -> Path:
        inside = path.is_relative_to(code.working_dir)
        return Path.cwd() / path.relative_to(code.working_dir) if inside else path

    def in_new_folder(path: Path) -> Path:
        return root / path.relative_to(path.anchor)

    def has_sources(move: Callable[[Path], Path]) -> bool:
        moved = zip(map(move, code.sources), code.sources.values())
        return all(path.is_file() and path.read_bytes() == text for path, text in moved)

    _adopted.append(code)
    move = next(filter(has_sources, [in_working_dir, Path]), in_new_folder)
    if move is in_new_folder:
        root = Path(tempfile.mkdtemp(prefix="muzero-code-"))
        for path, text in code.sources.items():
            move(path).parent.mkdir(parents=True, exist_ok=True)
            move(path).write_bytes(text)
    importing.add_to_path(move(code.working_dir))
    importing.moved_files.update({location: move(path) for location, path in code.named.items()})
