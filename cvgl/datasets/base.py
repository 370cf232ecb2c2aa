"""What an adapter is, and what it yields."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import pandas as pd
from pydantic import BeforeValidator

from cvgl.datasets.columns import Columns
from cvgl.datasets.roots import default_roots, search_root
from cvgl.datasets.tasks import MULTI_QUERY, BaseTask, Retrieval
from cvgl.registry import canonical, name_of
from cvgl.utils.errors import UsageError, listing, unknown
from cvgl.utils.files import StrPath
from cvgl.utils.images import read_rgb
from cvgl.utils.options import Inference, Options, Several, as_written

MAX_ROWS = 5_000_000

Task = Retrieval
"""The usual kind of task."""


class MissingData(UsageError):
    pass


@dataclass
class Data:
    """A dataset as read. Image tables have `path`, `view`, `place` and perhaps `lat`, `lon` and `subset`."""

    train: pd.DataFrame
    tasks: Sequence[BaseTask]
    gaps: list[str] = field(default_factory=list)  # results are marked incomplete
    errors: list[str] = field(default_factory=list)  # no run may start
    columns: Columns = field(default_factory=Columns)

    def identified(self, training: bool = True) -> "Data":
        """With every sample's identity by content. Without `training`, that split is left out unread."""
        distinct = {id(table): table for task in self.tasks for table in task.tables}
        tables = {key: self.columns.identified(table) for key, table in distinct.items()}
        return replace(
            self,
            train=self.columns.identified(self.train if training else self.train[:0], training=True),
            tasks=[task.with_tables([tables[id(table)] for table in task.tables]) for task in self.tasks],
        )


class DatasetOptions(Options):
    tasks: Inference[Several[str]] = []  # noqa: RUF012  (empty: the dataset's usual tasks)
    subsets: Inference[Several[Annotated[str, BeforeValidator(as_written)]]] = []  # noqa: RUF012  (empty: all)


class Dataset(ABC):
    """An adapter knows a disk layout, splits and tasks, and no model."""

    obtain: ClassVar[str] = ""  # shown when the data is missing
    marker: ClassVar[tuple[str, ...]] = ()  # glob patterns, one of which matches inside the root
    folder_names: ClassVar[tuple[str, ...]] = ()  # other names that the download goes by
    kind: ClassVar[str] = Retrieval.kind  # of its tasks
    offers: ClassVar[frozenset[str]] = frozenset()  # beyond images: "depth", "attitude", "map"
    columns: ClassVar[Columns] = Columns()
    official_counts: ClassVar[Mapping[str, tuple[int, int]]] = {}  # each task's queries and gallery, by its label
    subsets: ClassVar[tuple[str, ...]] = ()
    subsets_overlap: ClassVar[bool] = False  # one's training samples are another's test
    trains: ClassVar[bool] = True  # its layout has a training split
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
        if self.subsets:
            self._check_subsets(self.subsets)
        data = self.read()
        self._check_subsets([*self.subsets, *(task.subset for task in data.tasks if task.subset)])
        data.tasks = [task for task in data.tasks if self.wants(task.subset)]
        if any(name.lower().endswith(MULTI_QUERY) for name in self.options.tasks):
            data.tasks += [task.by_place() for task in data.tasks if isinstance(task, Retrieval) and task.pairs is None]
        if (rows := max(map(len, [data.train, *(table for task in data.tasks for table in task.tables)]))) > MAX_ROWS:
            raise UsageError(f"{self.root} has {rows:,} samples in one split, over the limit of {MAX_ROWS:,}.")
        offered = dict.fromkeys(task.name for task in data.tasks)
        wanted = [name.lower() for name in self.options.tasks] or offered
        for name in wanted:
            if offered and name not in offered:
                raise unknown(f"task of {self.name}", name, offered)
        tasks, gaps = [], list(data.gaps)
        for task in (task for task in data.tasks if task.name in wanted):
            if not any(table.empty for table in task.tables):
                tasks.append(task)
                gaps += task.gaps()
            elif task.split == "test":
                gaps.append(f"{task.label}: no queries or no gallery, so the task is left out")
        return replace(data, tasks=tasks, gaps=gaps, columns=self.columns)

    def wants(self, subset: str | None) -> bool:
        """Whether the option `subsets` asks for it."""
        return not self.options.subsets or _bare(subset or "") in map(_bare, self.options.subsets)

    def _check_subsets(self, offered: Sequence[str]) -> None:
        for name in self.options.subsets:
            if _bare(name) not in map(_bare, offered):
                raise unknown(f"subset of {self.name}", name, dict.fromkeys(offered))

    def read_extra_views(self, views: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
        """Further training samples that few methods use, and what those lack."""
        raise UsageError(f"{self.name} has no further training views. Set extra_views=[].")

    def readers(self, rows: pd.DataFrame) -> list[Callable[[], object]]:
        """Functions that between them open every file of these rows."""
        return [partial(read_rgb, path, 32) for path in rows.path.unique()]

    def holds_data(self, folder: Path) -> bool:
        return folder.is_dir() and (not self.marker or any(any(folder.glob(name)) for name in self.marker))

    def find_root(self, given: Path | None) -> Path:
        starts = [given] if given else default_roots(self.name, *self.folder_names)
        if root := search_root(self.name, starts, self.holds_data, upwards=given is not None):
            return root
        wanted = f" for {' or '.join(self.marker)}" if self.marker else ""
        raise MissingData(
            f"No {self.name} data found. Looked in and around {listing(path.absolute() for path in starts)}"
            f"{wanted}. Pass --root or set CVGL_DATA. {self.obtain}"
        )


def _bare(subset: str) -> str:
    return canonical(subset).lstrip("0")  # YAML reads 03 as 3


def count_gap(what: str, found: int, official: int) -> list[str]:
    return [] if found == official else [f"{what}: found {found:,}, officially {official:,}"]
