"""One CSV for all tables, with every column that any of them has."""

from collections.abc import Sequence

from cvgl.reporting.tables import Table
from cvgl.utils.files import csv_text


def render(tables: Sequence[Table]) -> str:
    return csv_text([line for table in tables for line in table.lines])
