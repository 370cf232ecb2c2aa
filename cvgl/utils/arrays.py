"""Reading .npz and .mat files without running pickled code."""

import zlib
from collections.abc import Collection
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np

from cvgl.utils.errors import UsageError


def read_npz(path: Path, names: Collection[str] | None = None, remedy: str = "") -> dict[str, np.ndarray]:
    """All its arrays, or those among `names`."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            return {name: file[name] for name in file if names is None or name in names}
    except (
        OSError,
        ValueError,
        EOFError,
        BadZipFile,
        zlib.error,
        NotImplementedError,
        SyntaxError,
        TokenError,
    ) as error:
        raise UsageError(f"Cannot read {path} as an .npz of plain arrays: {error}. {remedy}".strip()) from None


def read_mat(path: Path, names: Collection[str]) -> dict[str, np.ndarray]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        return {name: array for name, array in loadmat(path, variable_names=list(names)).items() if name in names}
    except NotImplementedError:
        raise UsageError(f"{path} is in MATLAB's HDF5 format. Save it with -v7, or as an .npz.") from None
    except (OSError, ValueError, TypeError, IndexError, MatReadError, zlib.error) as error:
        raise UsageError(f"Cannot read {path} as a .mat file: {error}") from None
