"""Tables as files, one module for each format. In all of them, whatever users named stays text."""

from collections.abc import Callable, Sequence
from pathlib import Path

from cvgl.reporting.formats import csv, html, latex, markdown
from cvgl.reporting.tables import Table
from cvgl.utils.errors import unknown
from cvgl.utils.files import write_text

Render = Callable[[Sequence[Table]], str]

FORMATS: dict[str, Render] = {".csv": csv.render, ".md": markdown.render, ".tex": latex.render, ".html": html.render}
FRAGMENTS: dict[str, Render] = {".tex": latex.render_fragment}  # for a table that goes inside another document


def writer(path: Path, fragment: bool = False) -> Callable[[Sequence[Table]], None]:
    """Refuses an unknown format now, before any work."""
    renderers = FORMATS | FRAGMENTS if fragment else FORMATS
    if path.suffix.lower() not in renderers:
        raise unknown("table format", path.suffix, renderers)
    return lambda tables: write_text(path, renderers[path.suffix.lower()](tables))
