"""One module for each command. Each imports what it needs when it runs, so that the light ones start at once."""

import os
import signal
import sys
import threading
from typing import Annotated

import typer

from cvgl import __version__
from cvgl.cli import bench, cache, compare, data, export, leaderboard, locate, plot, plugins, report, score, table
from cvgl.utils.console import say, stderr
from cvgl.utils.errors import UsageError
from cvgl.utils.user_code import came_from_user_code

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    bench.bench,
    score.score,
    leaderboard.leaderboard,
    table.table,
    plot.plot,
    compare.compare,
    report.report,
    export.export,
    locate.locate,
):
    app.command()(command)
app.command("list")(plugins.list_plugins)
app.add_typer(data.app, name="data")
app.add_typer(cache.app, name="cache")


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Benchmark cross-view geo-localization: where was this drone or rover photo taken?"""
    if version:
        print(__version__)


def main() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then takes huge pages, and faults less
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that cleaning up happens
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # file names need not be in any encoding
    try:
        app(prog_name="cvgl")
    except (UsageError, OSError) as error:
        if isinstance(error, OSError) and came_from_user_code(error):
            raise
        stderr.quiet = False
        say(f"Error: {error}", "red")
        sys.exit(2)
