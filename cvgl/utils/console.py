"""Messages and progress bars. They go to standard error, so standard output can hold JSON alone."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console

FIRST_LOG_LINE_S, LOG_LINE_INTERVAL_S = 15, 60

stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(message: str, style: str | None = None) -> None:
    stderr.print(message, style=style, soft_wrap=True)


def warn(message: str) -> None:
    say(f"Warning: {message}", "yellow")


@contextmanager
def progress(label: str | None, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield a function that advances a bar. A log file gets a line a minute; no label, no output."""
    from rich import progress as bars

    columns = [
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
    ]
    shown = bool(label) and stderr.is_terminal
    with bars.Progress(*columns, console=stderr, transient=True, disable=not shown, speed_estimate_period=600) as bar:
        task_id = bar.add_task(label or "", total=total, completed=done, note="")
        task, log_at = bar.tasks[0], time.monotonic() + FIRST_LOG_LINE_S

        def advance(steps: int, note: str = "") -> None:
            nonlocal log_at
            bar.advance(task_id, steps)
            task.fields["note"] = note
            if label and not shown and time.monotonic() > log_at and task.time_remaining:
                log_at = time.monotonic() + LOG_LINE_INTERVAL_S
                left = timedelta(seconds=task.time_remaining)
                say(f"{label}: {task.completed:,.0f}/{total:,}, {left} left" + (f"; {note}" if note else ""))

        yield advance
