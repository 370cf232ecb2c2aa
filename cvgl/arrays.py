"""Reading .npz files without running pickled code."""

import zlib
from collections.abc import Container
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from cvgl.errors import UsageError


def read_npz(path: Path, names: Container[str] | None = None, remedy: str = "") -> dict[str, np.ndarray]:
    """All its arrays, or those among `names`."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            return {name: file[name] for name in file if names is None or name in names}
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise UsageError(f"Cannot read {path} as an .npz of plain arrays: {error}. {remedy}".strip()) from None
