"""The boards of some folders of runs, and the leaderboard file that each folder keeps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cvgl.experiments.records import Record, Result, find_records
from cvgl.registry import canonical
from cvgl.reporting.formats import writer
from cvgl.reporting.leaderboard import Board, measured_boards
from cvgl.reporting.published import published_boards
from cvgl.reporting.tables import Table, board_table
from cvgl.reporting.weather import with_weather_means
from cvgl.utils.files import StrPath, remove_partials

LEADERBOARD_FILE = "leaderboard.csv"


@dataclass(frozen=True)
class Selection:
    """Which results a table or a plot shows. An empty list takes all."""

    datasets: Sequence[str] | None = None
    tasks: Sequence[str] | None = None
    methods: Sequence[str] | None = None
    protocols: Sequence[str] | None = None
    split: str | None = None  # None: test, or if there is no such result, val
    perturbed: bool = False

    def of(self, records: Sequence[Record]) -> list[Record]:
        def fitting(split: str) -> list[Record]:
            return [
                record.model_copy(update={"results": [each for each in record.results if self._fits(each, split)]})
                for record in records
            ]

        chosen = fitting(self.split or "test")
        return chosen if self.split or any(record.results for record in chosen) else fitting("val")

    def _fits(self, result: Result, split: str) -> bool:
        asked = [(self.datasets, result.dataset), (self.tasks, result.task)]
        asked += [(self.methods, result.method), (self.protocols, result.protocol)]
        named = all(not names or canonical(value) in map(canonical, names) for names, value in asked)
        return named and result.split == split and (self.perturbed or not result.perturbation)


def load_boards(folders: Iterable[StrPath], published: bool = False, selection: Selection | None = None) -> list[Board]:
    records = [with_weather_means(record) for record in find_records(folders)]
    return measured_boards(selection.of(records) if selection else records) + (published_boards() if published else [])


def load_tables(folders: Iterable[StrPath], published: bool = False) -> list[Table]:
    return [board_table(board) for board in load_boards(folders, published)]


def refresh_leaderboard(out: Path) -> None:
    from filelock import FileLock

    with FileLock(out / ".lock"):  # or a slower process could overwrite it with an older view
        remove_partials(out / LEADERBOARD_FILE)
        writer(out / LEADERBOARD_FILE)(load_tables([out]))
