"""The boards of some folders of runs, and the leaderboard file that each folder keeps."""

from collections.abc import Iterable
from pathlib import Path

from cvgl.experiments.records import find_records
from cvgl.reporting.formats import writer
from cvgl.reporting.leaderboard import Board, measured_boards
from cvgl.reporting.published import published_boards
from cvgl.reporting.tables import Table, board_table
from cvgl.utils.files import StrPath, remove_partials

LEADERBOARD_FILE = "leaderboard.csv"


def load_boards(folders: Iterable[StrPath], published: bool = False) -> list[Board]:
    return measured_boards(find_records(folders)) + (published_boards() if published else [])


def load_tables(folders: Iterable[StrPath], published: bool = False) -> list[Table]:
    return [board_table(board) for board in load_boards(folders, published)]


def refresh_leaderboard(out: Path) -> None:
    from filelock import FileLock

    with FileLock(out / ".lock"):  # or a slower process could overwrite it with an older view
        remove_partials(out / LEADERBOARD_FILE)
        writer(out / LEADERBOARD_FILE)(load_tables([out]))
