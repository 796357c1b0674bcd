"""Runs episodes or requests concurrently from synchronous code."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache

from .console import show_progress
from .errors import EndpointError, RetryableRequestError

MAX_CONSECUTIVE_FAILURES = 20
_RUNNER_LOCK = threading.Lock()


@cache
def _get_runner() -> asyncio.Runner:
    # The process has one event loop, because connections and engines outlive a `run_coroutine` call.
    return asyncio.Runner()


def run_coroutine[Result](coroutine: Coroutine[object, None, Result]) -> Result:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        with _RUNNER_LOCK:
            return _get_runner().run(coroutine)
    # This thread already has a running event loop, as in a notebook.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run_coroutine, coroutine).result()


def map_concurrently[Item, Result](
    function: Callable[[Item], Awaitable[Result]], items: Sequence[Item], max_concurrency: int, label: str | None = None
) -> list[Result]:
    """Return `function` of each item in order, with at most `max_concurrency` calls in progress.

    A `label` enables a progress bar.
    """
    results: dict[int, Result] = {}
    pending_items = enumerate(items)

    async def run_worker(advance: Callable[[], None]) -> None:
        for index, item in pending_items:
            results[index] = await function(item)
            advance()

    async def run_workers(advance: Callable[[], None]) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(max_concurrency, len(items))):
                    group.create_task(run_worker(advance))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__

    with show_progress(label, len(items)) if label and items else nullcontext(lambda: None) as advance:
        run_coroutine(run_workers(advance))
    return [results[index] for index in range(len(items))]


class CircuitBreaker:
    """Tolerates retryable request errors, and skips all later requests after MAX_CONSECUTIVE_FAILURES of them."""

    def __init__(self, request_label: str) -> None:
        self.request_label = request_label
        self.failure_count = 0
        self.last_error_message = ""
        self._consecutive_failure_count = 0

    def wrap_request[Item, Result](
        self, send_request: Callable[[Item], Awaitable[Result]]
    ) -> Callable[[Item], Awaitable[Result | None]]:
        async def run_request(item: Item) -> Result | None:
            if self._consecutive_failure_count >= MAX_CONSECUTIVE_FAILURES:
                self.failure_count += 1
                return None
            try:
                result = await send_request(item)
            except RetryableRequestError as error:
                self.failure_count += 1
                self._consecutive_failure_count += 1
                self.last_error_message = str(error)
                return None
            self._consecutive_failure_count = 0
            return result

        return run_request

    def raise_on_failures(self) -> None:
        if self.failure_count:
            raise EndpointError(
                f"{self.failure_count} {self.request_label} have no reply. {self.last_error_message}\n"
                "Rerun the command to retry only the failed requests."
            )
