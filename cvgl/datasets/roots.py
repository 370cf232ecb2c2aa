"""Finding a dataset's folder when the user's is a level or two off."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from cvgl.registry import canonical
from cvgl.utils.console import say
from cvgl.utils.errors import UsageError, listing


def default_roots(name: str, *other_names: str) -> list[Path]:
    home = Path(os.environ.get("CVGL_DATA") or "data").expanduser()
    names = [canonical(each) for each in (name, *other_names)]
    alike = [folder for folder in subfolders(home) if canonical(folder.name) in names]
    return list(dict.fromkeys([home / name, *alike]))


def search_root(name: str, starts: Sequence[Path], holds_data: Callable[[Path], bool], upwards: bool) -> Path | None:
    """A start itself, or the only folder within two levels below it or one above that holds the data."""
    for start in starts:
        below = subfolders(start)
        two_below = (inner for folder in below[:100] for inner in subfolders(folder)[:100])
        above = [start.resolve().parent] if upwards and start.exists() else []
        for level in ([start], below[:1000], above, two_below):
            found = [folder for folder in level if holds_data(folder)]
            if len(found) > 1:
                raise UsageError(f"Several folders could be {name}: {listing(found)}. Pass one as --root.")
            if found:
                if found[0] != starts[0]:
                    say(f"Found {name} in {found[0]}")
                return found[0]
    return None


def subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            names = sorted(entry.name for entry in entries if entry.is_dir())
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return [folder / name for name in names if not name.startswith((".", "__"))]
