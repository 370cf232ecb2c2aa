"""What each column of a dataset's tables is, and from that, each sample's identity by content."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cvgl.utils.hashes import digest, file_digests

ADDED = ("content", "identity")  # by `Columns.identified`


@dataclass(frozen=True)
class Columns:
    """A column that is not declared counts as a setting, so that no change to it goes unnoticed."""

    files: tuple[str, ...] = ("path",)  # they count by content; a blank is no file
    labels: tuple[str, ...] = ("view", "place", "grade", "overlap")
    positions: Mapping[str, int] = field(default_factory=lambda: {"lat": 7, "lon": 7})  # and the decimals that count
    settings: tuple[str, ...] = ()
    priors: tuple[str, ...] = ()  # they change a test, and nothing in training
    derived: tuple[str, ...] = ("split", "subset")  # they follow from the others, or only select rows

    @property
    def truth(self) -> list[str]:
        """What an unsupervised method must not see."""
        return ["identity", *(name for name in self.labels if name != "view"), *self.positions]

    def identified(self, table: pd.DataFrame, training: bool = False) -> pd.DataFrame:
        """With each image's hash as `content`, and as `identity` all that the row says. No path counts."""
        if table.empty:
            return table.assign(content="", identity="")
        declared = {*self.files, *self.labels, *self.positions, *self.settings, *self.priors, *self.derived, *ADDED}
        others = sorted(name for name in table if name not in declared and not callable(table[name].iloc[0]))
        names = [*self.labels, *self.positions, *self.settings, *others, *(() if training else self.priors)]
        decimals = dict.fromkeys(self.priors, 3) | dict(self.positions)
        parts = [_as_text(table[name], decimals.get(name)) for name in names if name in table]
        contents = {name: _contents(table[name]) for name in self.files if name in table}
        parts += [[content[:24] for content in column] for column in contents.values()]
        identity = [" ".join(row) for row in zip(*parts, strict=True)]
        # Plain objects share their text with the other tables that hold the same files.
        added = {"content": contents["path"], "identity": identity}
        return table.assign(**{name: pd.Series(values, table.index, object) for name, values in added.items()})


PLANE_COLUMNS = Columns(positions={"x_m": 2, "y_m": 2})  # north and east


def in_content_order(table: pd.DataFrame) -> pd.DataFrame:
    """An order that neither a manifest's order nor a file's name can change."""
    if "content" not in table:
        table = table.assign(content=file_digests(table.path))
    keys = [name for name in ("content", "view", "place", "identity") if name in table]
    return table.sort_values(keys, kind="stable", ignore_index=True)


def short_identities(table: pd.DataFrame) -> np.ndarray:
    return np.array([digest(identity)[:16] for identity in table.identity])


def short_hashes(table: pd.DataFrame) -> pd.Series:
    """Of the images, as model files list them."""
    return table.content.str[:14]


def _as_text(column: pd.Series, decimals: int | None) -> list[str]:
    values = column.round(decimals) + 0 if column.dtype == float and decimals else column  # + 0 mends -0.0
    return [str(value) for value in values.tolist()]


def _contents(paths: pd.Series) -> list[str]:
    listed = paths.tolist()
    hashes = iter(file_digests(filter(None, listed), "Hashing files"))
    return [next(hashes) if path else "" for path in listed]
