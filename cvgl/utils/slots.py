"""A file of equal arrays that are made one at a time, by any number of processes."""

import zlib
from pathlib import Path

import numpy as np


class Slots:
    """Each has a checksum, so one that is missing, half written or damaged is simply made again."""

    def __init__(self, file: Path, count: int, dtype: str, shape: tuple[int, ...], seed: int = 0) -> None:
        self.file, self.seed = file, seed
        self.record = np.dtype([("values", dtype, shape), ("checksum", "<u4")])
        with file.open("ab") as stream:
            if stream.tell() != count * self.record.itemsize:
                stream.truncate(count * self.record.itemsize)
        records = np.asarray(np.memmap(file, self.record, "r"))
        self.values, self._checksums = records["values"], records["checksum"]

    def holds(self, row: int) -> bool:
        return bool(self._checksums[row] == self._checksum(row, self.values[row]))

    def put(self, row: int, values: np.ndarray) -> None:
        """Not through the memory map, where a full disk would kill the process."""
        values = np.ascontiguousarray(values, self.values.dtype)
        try:
            with self.file.open("rb+") as stream:
                stream.seek(row * self.record.itemsize)
                stream.write(values.data)
                stream.write(self._checksum(row, values).to_bytes(4, "little"))
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.file)) from None

    def _checksum(self, row: int, values: np.ndarray) -> int:
        return zlib.crc32(values.data, self.seed + row)
