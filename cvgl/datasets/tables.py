"""CSV files as people and spreadsheets save them."""

import csv
import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cvgl.utils.errors import UsageError, listing

DEGREE_LIMITS = {"lat": 90, "lon": 360}
BLANKS = ("nan", "na", "n/a", "#n/a", "null", "none", "-")  # as programs write a missing number
HEADER_WITHIN_LINES = 50
SPARE_COLUMNS = 2  # beyond the header's, for stray delimiters at the ends of rows
MAX_BYTES = 2**30
MOST_FAULTS = 1000  # that are listed for one check of one column
# Bytes that are not UTF-8 pass through as they are, so a name in any encoding still finds its file.
TEXT: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "surrogateescape"}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def read_fields(path: Path, least: int, delimiters: str) -> list[list[str]]:
    """The lines of a list that has no header, each cut into at least so many fields."""
    lines, cut = [], re.compile(f"[{delimiters}]+")
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if fields := [field.strip(' "') for field in cut.split(line.strip()) if field]:
            if len(fields) < least:
                raise UsageError(f"{path}, line {number}: expected {least} fields, got '{line:.200}'.")
            lines.append(fields)
    return lines


def plain_ids(ids: pd.Series) -> pd.Series:
    """Without what a spreadsheet may add or take away: case, leading zeros and a trailing .0."""
    plain = {name: re.sub(r"^0+(?=\d)|(?<=\d)\.0$", "", name.casefold()) for name in ids.unique()}
    return _texts([plain[name] for name in ids.tolist()], ids.index)


class Table:
    """Cells stay text until asked for as something else; rows are indexed by line number.

    Faults in cells collect in `errors`, so that one pass reports them all.
    """

    def __init__(self, path: Path, required: Sequence[str]) -> None:
        self.path = path
        self.errors: list[str] = []
        try:
            if (size := path.stat().st_size) > MAX_BYTES:
                raise UsageError(f"{path} has {size:,} bytes, over the limit of {MAX_BYTES:,}.")
            header_line, self.delimiter, header = self._find_header(required)
            cells = self._read_rows(header_line, len(header))
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        if repeated := {name for name in header if name and header.count(name) > 1}:
            raise UsageError(f"{path} has more than one column named {listing(sorted(repeated))}.")
        self._refuse_swallowed_rows(cells, len(required), len(header))
        cells = pd.DataFrame({n: _texts(list(map(str.strip, cells[n].tolist())), cells.index) for n in cells})
        filled = cells != ""
        filled[0] &= cells[0] != "```"  # the end of a block pasted from a chat or a wiki
        overlong = filled.iloc[:, len(header) :].any(axis=1)
        # Under a header's trailing commas, digits may be the rest of a number with a decimal comma.
        if (unnamed := max(n for n, name in enumerate(header, 1) if name)) < len(header):
            overlong |= cells[unnamed].str.isdecimal()
        if overlong.any():
            raise UsageError(
                f"{path}, line {overlong.idxmax()}: more cells than columns. Quote cells that hold a comma."
            )
        self.cells = cells[filled.any(axis=1)].iloc[:, : len(header)].set_axis(header, axis=1)
        if self.cells.empty:
            raise UsageError(f"{path} has a header but no rows.")

    def text(self, column: str) -> pd.Series:
        return self.cells[column] if column in self.cells else _texts([""] * len(self.cells), self.cells.index)

    def complain(self, where: pd.Series, column: str, fault: str) -> None:
        values = self.text(column)[where]
        for line, value in values.head(MOST_FAULTS).items():
            self.errors.append(f"{self.path}, line {line}: {column} '{value}' {fault}")
        if len(values) > MOST_FAULTS:
            self.errors.append(f"{self.path}: in {len(values) - MOST_FAULTS:,} more lines, {column} {fault}")

    def choice(self, column: str, allowed: Collection[str]) -> pd.Series:
        lowered = {value: unicodedata.normalize("NFKC", value).lower() for value in self.text(column).unique()}
        values = _texts([lowered[value] for value in self.text(column).tolist()], self.cells.index)
        self.complain(~values.isin(allowed), column, f"must be one of {', '.join(allowed)}")
        return values

    def numbers(self, column: str, optional: bool = False) -> pd.Series:
        """Floats; NaN for a blank, if blanks are allowed."""
        text = self.text(column)
        values = pd.to_numeric(text, errors="coerce").astype(float)
        odd = text[values.isna() & (text != "")].str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
        blank = (text == "") | text.index.isin(odd.index[odd.str.lower().isin(BLANKS)])
        # Degrees never reach a thousand, and semicolons come from locales that write decimal commas.
        limit = DEGREE_LIMITS.get(column.removeprefix("prior_"))
        if limit or self.delimiter == ";":
            odd = odd.str.replace(",", ".")
        values[odd.index] = pd.to_numeric(odd, errors="coerce").astype(float)
        self.complain(~np.isfinite(values) & ~(blank & optional), column, "is not a plain number")
        if limit:
            self.complain(values.abs() > limit, column, f"is beyond {limit} degrees; are lat and lon swapped?")
        return values

    def ids(self, column: str) -> pd.Series:
        """Names, kept as text. Two spellings that a spreadsheet could have made of one are refused."""
        values = self.text(column)
        spellings = values.drop_duplicates()
        self.complain(
            values.isin(spellings[plain_ids(spellings).duplicated()]),
            column,
            "differs from an earlier one only in case or zeros; spell them alike, or rename one",
        )
        return values

    def paths(self, column: str, optional: bool = False, under: Path | None = None, check: bool = True) -> pd.Series:
        """Absolute paths of existing files; a blank stays blank."""
        home, names = under or self.path.parent, self.text(column).tolist()
        # os.path, because a Path for each of a million rows takes seconds.
        paths = [name and os.path.join(home, _tidy(name.replace("\\", "/"))) for name in names]  # noqa: PTH118
        absent = [check and not os.path.isfile(path) if path else not optional for path in paths]  # noqa: PTH113
        self.complain(pd.Series(absent, self.cells.index), column, "is not a file")
        return _texts(paths, self.cells.index)

    def _find_header(self, required: Sequence[str]) -> tuple[int, str, list[str]]:
        """The first line that names every required column; titles and notes may come above it."""
        with self.path.open(**TEXT) as file:
            lines = [file.readline(2**16) for _ in range(HEADER_WITHIN_LINES)]
        candidates = [
            (number, delimiter, [_column_name(name) for name in names])
            for number, line in enumerate(lines, 1)
            for delimiter in ",;\t|"
            for names in islice(csv.reader([line.replace("\0", "?")], delimiter=delimiter, skipinitialspace=True), 1)
        ]
        number, delimiter, header = max(candidates, key=lambda found: len(set(found[2]) & set(required)))
        if missing := [name for name in required if name not in header]:
            if "\0" in lines[0]:
                raise UsageError(f"{self.path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).")
            raise UsageError(
                f"{self.path} lacks the columns {', '.join(missing)}. The nearest to a header is line {number}, "
                f"which reads: {listing(header, 12) or 'nothing'}."
            )
        return number, delimiter, header

    def _read_rows(self, header_line: int, width: int) -> pd.DataFrame:
        with self.path.open(**TEXT) as file:
            for _ in range(header_line - 1):
                file.readline()
            try:
                cells = pd.read_csv(
                    file,
                    sep=self.delimiter,
                    names=range(width + SPARE_COLUMNS),
                    dtype=object,
                    na_filter=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    encoding_errors=TEXT["errors"],
                )
            except pd.errors.ParserError as error:
                raise self._unparsed(str(error), header_line) from None
        self.multiline = [n for n in cells if "\n" in "".join(cells[n].tolist())]
        extra_lines = sum((cells[n].str.count("\n") for n in self.multiline), pd.Series(0, cells.index))
        lines = header_line + np.arange(len(cells)) + (extra_lines.cumsum() - extra_lines).to_numpy(int)
        return cells.set_axis(lines).iloc[1:]

    def _unparsed(self, message: str, header_line: int) -> UsageError:
        if found := re.search(r"EOF inside string starting at row (\d+)", message):
            return _unclosed_quote(self.path, header_line + int(found[1]))
        if found := re.search(r"fields in line (\d+)", message):
            line = header_line + int(found[1]) - 1
            return UsageError(f"{self.path}, line {line}: more cells than columns. Quote cells that hold a comma.")
        return UsageError(f"Cannot read {self.path} as a CSV file: {message}")

    def _refuse_swallowed_rows(self, cells: pd.DataFrame, least_columns: int, width: int) -> None:
        """A cell may span lines, but not lines that look like rows: then a later quote has closed a stray one."""
        for n in self.multiline:
            for line, cell in cells[n].items():
                first, *later = (part.count(self.delimiter) for part in cell.split("\n"))
                if later and (max(later) >= least_columns - 1 or first + sum(later) >= width - 1):
                    raise _unclosed_quote(self.path, line)


def _unclosed_quote(path: Path, line: object) -> UsageError:
    return UsageError(f"{path}, line {line}: an unclosed quote swallows the rows after it. Close or remove it.")


def _column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lstrip("#").strip().lower())


def _tidy(name: str) -> str:
    return str(Path(name)) if "./" in name or "//" in name else name


def _texts(values: list[str], index: pd.Index) -> pd.Series:
    """Plain objects: pandas' own strings may be unable to hold a name that is not UTF-8."""
    return pd.Series(values, index, dtype=object)
