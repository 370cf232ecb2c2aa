"""Identity by content. During a job each file is hashed once, and whatever is read must match that hash."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cvgl.utils.cache import Cache
from cvgl.utils.console import progress
from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath
from cvgl.utils.parallel import chunks, prefetched

# A file changed this recently could change again without moving its timestamps.
SETTLED_AFTER_NS = 3 * 10**9
FILES_AT_ONCE = 8192

_pinned: dict[str, str] | None = None  # path to hash. Loader threads must see it, so it is no context variable.


def digest(*parts: object) -> str:
    """A stable hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(path: StrPath) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (a Path per file doubles the time)
        hasher = hashlib.sha256()
        while block := file.read(2**16):
            hasher.update(block)
        return hasher.hexdigest()


@contextmanager
def pinning() -> Iterator[None]:
    """Inside, a file keeps the first hash that `file_digests` gave it."""
    global _pinned
    outer = _pinned
    _pinned = {} if outer is None else outer
    try:
        yield
    finally:
        _pinned = outer


def file_digests(paths: Iterable[str], label: str | None = None) -> list[str]:
    """Content hashes, remembered for as long as the file system reports a file untouched."""
    paths = list(paths)
    known = {} if _pinned is None else _pinned
    todo = [path for path in dict.fromkeys(paths) if path not in known]
    if todo:
        with progress(label, len(todo)) as advance:
            for some in chunks(todo, FILES_AT_ONCE):
                known.update(zip(some, _look_up(some), strict=True))
                advance(len(some))
    return [known[path] for path in paths]


def read_bytes(path: StrPath) -> bytes:
    """A file's contents. They are refused if the running job knows the file by another hash."""
    contents = Path(path).read_bytes()
    expected = _pinned and _pinned.get(os.fspath(path))
    if expected and hashlib.sha256(contents).hexdigest() != expected:
        raise _changed(path)
    return contents


def confirm_unchanged(path: StrPath) -> None:
    """The check of `read_bytes`, for a file that is read in parts."""
    expected = _pinned and _pinned.get(os.fspath(path))
    if expected and _look_up([os.fspath(path)]) != [expected]:
        raise _changed(path)


def _changed(path: StrPath) -> UsageError:
    return UsageError(f"{path} changed while cvgl was working on it. Let it settle, then run the command again.")


def _look_up(paths: Sequence[str]) -> list[str]:
    cache, settled_ns = Cache(), time.time_ns() - SETTLED_AFTER_NS
    try:
        stats = [os.stat(path) for path in paths]  # noqa: PTH116
        keys = [
            f"{path!a}:{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
            for path, stat in zip(paths, stats, strict=True)
        ]
        known = {key: value.hex() for key, value in cache.get(keys).items()}
        todo = [n for n, key in enumerate(keys) if key not in known]
        for hashed in prefetched(lambda some: {keys[n]: file_digest(paths[n]) for n in some}, chunks(todo, 256)):
            known |= hashed
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from None
    settled = [keys[n] for n in todo if max(stats[n].st_mtime_ns, stats[n].st_ctime_ns) < settled_ns]
    cache.put({key: bytes.fromhex(known[key]) for key in settled})
    return [known[key] for key in keys]
