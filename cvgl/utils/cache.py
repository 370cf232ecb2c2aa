"""A size-limited store for what can be recomputed: embeddings and the hashes of files."""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from cvgl.utils.console import warn
from cvgl.utils.errors import UsageError
from cvgl.utils.files import cache_dir
from cvgl.utils.parallel import chunks

DEFAULT_LIMIT_GB = 10


def cache_file() -> Path:
    return cache_dir() / "vectors.sqlite"


def index_dir() -> Path:
    return cache_dir() / "indexes"


def images_dir() -> Path:
    (folder := cache_dir() / "images").mkdir(exist_ok=True)
    return folder


def clear() -> None:
    """Only what cvgl put there: the folder may be shared with other files."""
    for path in cache_dir().glob(f"{cache_file().name}*"):
        path.unlink(missing_ok=True)
    for path in (path for folder in (index_dir(), images_dir()) for path in folder.glob("[0-9a-f]" * 24 + "*")):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def limit_bytes() -> float:
    setting = os.environ.get("CVGL_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return float(setting) * 1e9
    except ValueError:
        raise UsageError(f"CVGL_CACHE_GB must be a number of gigabytes; got '{setting}'.") from None


class Cache:
    """Keys to bytes; the oldest entries leave first. A failing or damaged store costs time, never a result."""

    def __init__(self) -> None:
        self.limit_bytes = limit_bytes()
        self.usable = self.limit_bytes > 0

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        if not self.usable:
            return found
        with self._tolerating_failure(), closing(self._connect()) as db:
            for some in chunks(keys, 500):
                query = f"SELECT key, CAST(value AS BLOB) FROM entries WHERE key IN ({','.join('?' * len(some))})"
                for key, stored in db.execute(query, some):
                    if stored and stored[:4] == _checksum(key, stored[4:]):
                        found[key] = stored[4:]
        return found

    def put(self, values: Mapping[str, bytes]) -> None:
        if not self.usable or not values:
            return
        with self._tolerating_failure(), closing(self._connect()) as db, db:
            entries = ((key, _checksum(key, value) + value) for key, value in values.items())
            db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries)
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


def _checksum(key: str, value: bytes) -> bytes:
    """It covers the key too, so a value cannot turn up under another's name."""
    return zlib.crc32(value, zlib.crc32(str(key).encode())).to_bytes(4)
