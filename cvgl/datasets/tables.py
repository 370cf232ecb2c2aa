"""CSV files as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cvgl.utils.errors import UsageError, listing

DEGREE_LIMITS = {"lat": 90, "lon": 360}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def plain_ids(ids: pd.Series) -> pd.Series:
    """Without what a spreadsheet may add or take away: case, leading zeros and a trailing .0."""
    return ids.str.casefold().str.replace(r"^0+(?=\d)|(?<=\d)\.0$", "", regex=True)


class Table:
    """Cells stay text until asked for as something else; rows are indexed by line number.

    Faults in cells collect in `errors`, so that one pass reports them all.
    """

    def __init__(self, path: Path, required: Sequence[str]) -> None:
        self.path = path
        self.errors: list[str] = []
        text = read_text(path)
        self.delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text), delimiter=self.delimiter, skipinitialspace=True)
        try:
            numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise UsageError(f"{path}, line {reader.line_num}: {error}. Look for an unclosed quote.") from None
        rows = {line: row for line, row in numbered if any(row)}
        header = [re.sub(r"[\s-]+", "_", name.lower()) for name in (rows.pop(min(rows)) if rows else [])]
        if missing := [name for name in required if name not in header]:
            raise UsageError(
                f"{path} lacks the columns {', '.join(missing)}. Its first row must be the header, "
                f"but reads: {listing(header, 12) or 'nothing'}."
            )
        if repeated := {name for name in header if name and header.count(name) > 1}:
            raise UsageError(f"{path} has more than one column named {listing(sorted(repeated))}.")
        if not rows:
            raise UsageError(f"{path} has a header but no rows.")
        for line, row in rows.items():
            if any(row[len(header) :]):
                raise UsageError(f"{path}, line {line}: more cells than columns. Quote cells that hold a comma.")
        cells = [(row + [""] * len(header))[: len(header)] for row in rows.values()]
        self.cells = pd.DataFrame(cells, index=list(rows), columns=header, dtype=str)

    def text(self, column: str) -> pd.Series:
        return self.cells[column] if column in self.cells else pd.Series("", self.cells.index, dtype=str)

    def complain(self, where: pd.Series, column: str, fault: str) -> None:
        for line, value in self.text(column)[where].items():
            self.errors.append(f"{self.path}, line {line}: {column} '{value}' {fault}")

    def choice(self, column: str, allowed: Collection[str]) -> pd.Series:
        values = self.text(column).str.lower()
        self.complain(~values.isin(allowed), column, f"must be one of {', '.join(allowed)}")
        return values

    def numbers(self, column: str, optional: bool = False) -> pd.Series:
        """Floats; NaN for a blank, if blanks are allowed."""
        text = self.text(column).str.replace("\N{MINUS SIGN}", "-")
        if self.delimiter == ";":  # such files come from locales that write decimal commas
            text = text.str.replace(",", ".")
        values = pd.to_numeric(text, errors="coerce").astype(float)
        self.complain(~np.isfinite(values) & ((text != "") | (not optional)), column, "is not a plain number")
        if limit := DEGREE_LIMITS.get(column.removeprefix("prior_")):
            self.complain(values.abs() > limit, column, f"is beyond {limit} degrees; are lat and lon swapped?")
        return values

    def ids(self, column: str) -> pd.Series:
        """Names, kept as text. Two spellings that a spreadsheet could have made of one are refused."""
        values = self.text(column)
        keys = plain_ids(values)
        self.complain(
            values != values.groupby(keys).transform("first"),
            column,
            "differs from an earlier one only in case or zeros; spell them alike, or rename one",
        )
        return values

    def paths(self, column: str, optional: bool = False) -> pd.Series:
        """Absolute paths of existing files; a blank stays blank."""
        names = self.text(column).str.replace("\\", "/")
        paths = names.map(lambda name: name and str(self.path.parent / name))
        absent = ~paths.map(lambda path: Path(path).is_file()).astype(bool)
        self.complain(absent & ((names != "") | (not optional)), column, "is not a file")
        return paths
