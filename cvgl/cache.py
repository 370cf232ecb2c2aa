"""A size-limited store for what can be recomputed: embeddings and the hashes of files."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from cvgl.console import progress, warn
from cvgl.errors import UsageError
from cvgl.files import cache_dir, file_digest
from cvgl.parallel import chunks, prefetched

DEFAULT_LIMIT_GB = 10
# A file changed this recently could change again without moving its timestamps.
SETTLED_AFTER_NS = 3 * 10**9


def cache_file() -> Path:
    return cache_dir() / "vectors.sqlite"


def index_dir() -> Path:
    return cache_dir() / "indexes"


def clear() -> None:
    """Only what cvgl put there: the folder may be shared with other files."""
    for path in [
        *cache_dir().glob(f"{cache_file().name}*"),
        *index_dir().glob("*.npy"),
        *index_dir().glob("*.faiss"),
    ]:
        path.unlink(missing_ok=True)


def limit_bytes() -> float:
    setting = os.environ.get("CVGL_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return float(setting) * 1e9
    except ValueError:
        raise UsageError(f"CVGL_CACHE_GB must be a number of gigabytes; got '{setting}'.") from None


class Cache:
    """Keys to bytes; the oldest entries leave first. A failing store costs time, never a result."""

    def __init__(self) -> None:
        self.limit_bytes = limit_bytes()
        self.usable = self.limit_bytes > 0

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        if self.usable:
            with self._tolerating_failure(), closing(self._connect()) as db:
                for some in chunks(keys, 500):
                    marks = ",".join("?" * len(some))
                    found.update(db.execute(f"SELECT key, value FROM entries WHERE key IN ({marks})", some))
        return found

    def put(self, values: Mapping[str, bytes]) -> None:
        if not self.usable or not values:
            return
        with self._tolerating_failure(), closing(self._connect()) as db, db:
            db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", values.items())
            used = (
                "SELECT (page_count - freelist_count) * page_size"
                " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            )
            evict = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY rowid LIMIT 64)"
            while db.execute(used).fetchone()[0] > self.limit_bytes and db.execute(evict).rowcount:
                pass

    @staticmethod
    def _connect() -> sqlite3.Connection:
        db = sqlite3.connect(cache_file(), timeout=60)
        db.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)")
        return db

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self.usable = False
            warn(f"Carrying on without the cache ({error}). `cvgl cache clear` resets it.")


def file_digests(paths: Iterable[str], label: str | None = None) -> list[str]:
    """Content hashes, remembered for as long as the file system reports a file untouched."""
    paths = list(paths)
    cache, settled_ns = Cache(), time.time_ns() - SETTLED_AFTER_NS
    keys, settled = {}, set()
    for path in dict.fromkeys(paths):
        try:
            stat = os.stat(path)  # noqa: PTH116  (a Path per file doubles the time)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        keys[path] = f"{path!a}:{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
        if max(stat.st_mtime_ns, stat.st_ctime_ns) < settled_ns:
            settled.add(keys[path])

    def hash_files(some: Sequence[str]) -> dict[str, bytes]:
        return {keys[path]: bytes.fromhex(file_digest(path)) for path in some}

    known = cache.get(list(keys.values()))
    todo = [path for path, key in keys.items() if key not in known]
    with progress(label, len(todo)) as advance:
        for hashed in prefetched(hash_files, chunks(todo, 512)):
            known.update(hashed)
            cache.put({key: value for key, value in hashed.items() if key in settled})
            advance(len(hashed))
    return [known[keys[path]].hex() for path in paths]
