"""Log lines and progress bars. Only the main process writes them, to stderr."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from .urls import strip_url_credentials

LOG_INTERVAL_SECONDS = 30


def is_main_process() -> bool:
    return int(os.environ.get("RANK", 0)) == 0


def _create_console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False, quiet=not is_main_process())


def log_info(text: str) -> None:
    _create_console().print(strip_url_credentials(text), soft_wrap=True)


@contextmanager
def show_progress(label: str, total: int, completed_count: int = 0) -> Iterator[Callable[[], None]]:
    """Show a progress bar with the remaining time, and yield the function that advances it.

    If stderr is not a terminal, print a line at most once per LOG_INTERVAL_SECONDS.
    """
    console = _create_console()
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=console, refresh_per_second=2, speed_estimate_period=300) as progress:
        task_id = progress.add_task(label, total=total, completed=completed_count)
        last_log_time = time.monotonic()

        def advance_progress() -> None:
            nonlocal last_log_time
            progress.advance(task_id)
            if not console.is_terminal and time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
                last_log_time = time.monotonic()
                console.print(progress.get_renderable())

        yield advance_progress
