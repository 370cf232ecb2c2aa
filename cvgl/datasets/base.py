"""What an adapter yields, and how it finds its files."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from cvgl.console import say
from cvgl.errors import UsageError, listing, unknown
from cvgl.files import StrPath
from cvgl.options import Options, Several
from cvgl.registry import canonical, name_of

PATH_COLUMNS = ("path", "depth", "right", "map_path")


@dataclass
class Task:
    """One table of queries. A retrieval task has a gallery; a rover task has a search radius."""

    name: str
    queries: pd.DataFrame
    gallery: pd.DataFrame | None = None
    subset: str | None = None
    split: str = "test"
    search_radius_m: float | None = None
    by_stop: bool = False  # all views of a stop make one estimate

    @property
    def label(self) -> str:
        return f"{self.name} {self.subset or ''}".strip()

    @property
    def tables(self) -> list[pd.DataFrame]:
        return [self.queries] if self.gallery is None else [self.queries, self.gallery]


@dataclass
class Data:
    """A dataset as read. Image tables have `path`, `view`, `place` and perhaps `lat`, `lon` and `subset`."""

    train: pd.DataFrame
    tasks: list[Task]
    gaps: list[str] = field(default_factory=list)  # results are marked incomplete
    errors: list[str] = field(default_factory=list)  # no run may start


class DatasetOptions(Options):
    tasks: Several[str] = []  # noqa: RUF012  (empty: the dataset's usual tasks)


class Dataset(ABC):
    """An adapter knows a disk layout, splits and tasks, and no model."""

    obtain: ClassVar[str] = ""  # shown when the data is missing
    marker: ClassVar[tuple[str, ...]] = ()  # glob patterns, one of which matches inside the root
    folder_names: ClassVar[tuple[str, ...]] = ()  # other names that the download goes by
    offers: ClassVar[frozenset[str]] = frozenset()  # beyond images: "depth", "attitude"
    official_split: ClassVar[bool] = False  # a leak in it marks results; in a user's own split it is refused
    default_preset: ClassVar[str] = "paper"
    Options: ClassVar[type[DatasetOptions]] = DatasetOptions

    def __init__(self, root: StrPath | None = None, **options: Any) -> None:
        self.name = name_of("dataset", type(self))
        self.options: Any = self.Options.parse(options)
        self.root = self.find_root(None if root is None else Path(root).expanduser()).resolve()

    @abstractmethod
    def read(self) -> Data:
        """List the samples under `self.root`, without opening the images."""

    def load(self) -> Data:
        """The requested tasks, with the problems that any layout can have."""
        data = self.read()
        offered = dict.fromkeys(task.name for task in data.tasks)
        wanted = [name.lower() for name in self.options.tasks] or offered
        for name in wanted:
            if offered and name not in offered:
                raise unknown(f"task of {self.name}", name, offered)
        tasks, data.tasks = [task for task in data.tasks if task.name in wanted], []
        for task in tasks:
            if any(table.empty for table in task.tables):
                if task.split == "test":
                    data.gaps.append(f"{task.label}: no queries or no gallery, so the task is left out")
                continue
            data.tasks.append(task)
            if task.gallery is not None and (
                lost := set(task.queries.place.unique()) - set(task.gallery.place.unique())
            ):
                data.gaps.append(
                    f"{task.label}: queries score 0 at places that the gallery lacks: {listing(sorted(lost))}"
                )
        return data

    def holds_data(self, folder: Path) -> bool:
        return folder.is_dir() and (not self.marker or any(any(folder.glob(name)) for name in self.marker))

    def find_root(self, given: Path | None) -> Path:
        """The given folder, or the only one within two levels below or one above that holds the data."""
        starts = [given] if given else self._default_roots()
        for start in starts:
            below = subfolders(start)
            two_below = (inner for folder in below[:100] for inner in subfolders(folder)[:100])
            above = [start.resolve().parent] if given and given.exists() else []
            for level in ([start], below[:1000], above, two_below):
                found = [folder for folder in level if self.holds_data(folder)]
                if len(found) > 1:
                    raise UsageError(f"Several folders could be {self.name}: {listing(found)}. Pass one as --root.")
                if found:
                    if found[0] != starts[0]:
                        say(f"Found {self.name} in {found[0]}")
                    return found[0]
        wanted = f" for {' or '.join(self.marker)}" if self.marker else ""
        raise UsageError(
            f"No {self.name} data found. Looked in and around {listing(path.absolute() for path in starts)}"
            f"{wanted}. Pass --root or set CVGL_DATA. {self.obtain}"
        )

    def _default_roots(self) -> list[Path]:
        home = Path(os.environ.get("CVGL_DATA") or "data").expanduser()
        names = tuple(map(canonical, (self.name, *self.folder_names)))
        alike = [folder for folder in subfolders(home) if canonical(folder.name) in names]
        return list(dict.fromkeys([home / self.name, *alike]))


def subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return sorted(Path(e.path) for e in entries if e.is_dir() and not e.name.startswith((".", "__")))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def count_gap(what: str, found: int, official: int) -> list[str]:
    return [] if found == official else [f"{what}: found {found:,}, officially {official:,}"]
