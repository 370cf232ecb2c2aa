"""Where cvgl keeps files, and how it writes them."""

import csv
import io
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

StrPath = str | os.PathLike[str]

PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package; a checkout keeps them beside it.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
PARTIAL_PREFIX = ".partial-"


def cache_dir() -> Path:
    path = Path(os.environ.get("CVGL_CACHE") or user_cache_path("cvgl")).expanduser()
    path.mkdir(parents=True, exist_ok=True)
    return path.resolve()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}-{path.name[-150:]}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):  # a failed write names no file that the user knows
            raise OSError(error.errno, error.strerror or str(error), str(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """What killed writers left of a file, or anywhere in a folder. Call it while holding the lock that they take."""
    leftovers = (
        path.rglob(f"{PARTIAL_PREFIX}*") if path.is_dir() else path.parent.glob(f"{PARTIAL_PREFIX}*-{path.name}")
    )
    for leftover in list(leftovers):
        leftover.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        # A file name that is not UTF-8 keeps its odd bytes as escapes.
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    names = list(dict.fromkeys(name for row in rows for name in row))
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(inert, names))
    writer.writerows([inert(row.get(name)) for name in names] for row in rows)
    return buffer.getvalue()
