"""Decoded, resized images in a memory-mapped file that threads, processes, epochs and runs share."""

import math
import shutil
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from cvgl.utils.cache import images_dir, limit_bytes
from cvgl.utils.hashes import digest
from cvgl.utils.images import DECODING_REVISION, Resampling, Size, load_resized
from cvgl.utils.slots import Slots


class DecodedImages:
    """As many as the cache's limit allows. Epochs visit images at random, so no choice of them is better."""

    def __init__(
        self, paths: Sequence[str], contents: Sequence[str], size_px: Size, resampling: Resampling, share: float = 1
    ) -> None:
        """It takes at most a `share` of the limit, so that the files of one training do not evict each other."""
        self.size_px, self.resampling, self.slots, self.writable = size_px, resampling, None, True
        image_bytes = 3 * math.prod(size_px) + 4  # with its checksum
        kept = sorted(set(contents))[: int(share * limit_bytes() // image_bytes)]
        row_of = {content: row for row, content in enumerate(kept)}
        self.rows = {path: row_of[content] for path, content in zip(paths, contents, strict=True) if content in row_of}
        with suppress(OSError):  # a cache that fails costs only time
            file = images_dir() / f"{digest(DECODING_REVISION, size_px, resampling, kept)[:24]}.bin"
            if kept and (file.exists() or _make_room(len(kept) * image_bytes)):
                self.slots = Slots(file, len(kept), "u1", (*size_px, 3))
                file.touch()

    def __call__(self, path: str) -> np.ndarray:
        if self.slots is None or (row := self.rows.get(path)) is None:
            return load_resized(path, self.size_px, self.resampling)
        if self.slots.holds(row):
            return self.slots.values[row]
        image = load_resized(path, self.size_px, self.resampling)
        if self.writable:
            try:
                self.slots.put(row, image)
            except OSError:
                self.writable = False
        return image


def _make_room(needed_bytes: int) -> bool:
    """The files that were used longest ago leave first. False if it would take over half the free disk."""
    files = sorted(images_dir().glob("[0-9a-f]" * 24 + ".bin"), key=lambda file: file.stat().st_mtime, reverse=True)
    total = needed_bytes
    for file in files:
        if (total := total + file.stat().st_size) > limit_bytes():
            file.unlink(missing_ok=True)
    return needed_bytes < shutil.disk_usage(images_dir()).free / 2
