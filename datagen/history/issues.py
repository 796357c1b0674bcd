"""Has a teacher rewrite commit messages as the issues that preceded them."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence

from ...core.concurrency import CircuitBreaker, map_concurrently
from ...core.errors import ContextLengthError, EndpointError
from ...core.hashing import derive_seed
from ...corpus.history import get_functions
from ...corpus.secrets.masking import mask_secrets
from ...corpus.symbols.index import SymbolIndex
from ...environments.task import Task
from ...inference.clients.base import ChatClient
from ...models.chat.messages import create_user_message
from ..templates import PROMPTS
from .commits import get_changed_functions

MAX_EXCERPT_CHARS = 2000
MIN_ISSUE_WORD_COUNT = 10


def rewrite_as_issues(
    teacher: ChatClient, index: SymbolIndex, tasks: Sequence[Task], seed: int, filter_counts: Counter[str]
) -> list[Task]:
    """Return `tasks` with issues as their questions. One whose issue is unusable keeps its commit message."""

    async def request_issue(task: Task) -> str:
        excerpts = [
            index.corpus.documents[path].get_excerpt(function.start_line, function.end_line)[:MAX_EXCERPT_CHARS]
            for path in task.files
            for function in get_functions(index, path)
            if function.local_name in get_changed_functions(task, path)[:1]
        ]
        values = {"corpus": index.corpus.name, "message": task.question, "excerpts": excerpts}
        messages = [create_user_message(PROMPTS.render_template("history_issue", **values))]
        try:
            reply = await teacher.generate_reply(messages, (), derive_seed(seed, task.id))
        except ContextLengthError:
            return ""
        return "" if reply.cut_off else re.sub(r"(?i)^[#*\s]*(title:)?[*\s]*", "", mask_secrets(reply.message.content))

    breaker = CircuitBreaker("issue")
    issues = map_concurrently(breaker.wrap_request(request_issue), tasks, teacher.concurrency, "issues")
    if breaker.failure_count > len(tasks) / 2:
        raise EndpointError(
            f"The teacher failed on {breaker.failure_count} of {len(tasks)} commits: {breaker.last_error_message}"
        )
    rewritten_tasks = []
    for task, issue in zip(tasks, issues, strict=True):
        file_names = map(posixpath.basename, task.files)
        if issue and len(issue.split()) >= MIN_ISSUE_WORD_COUNT and not any(name in issue for name in file_names):
            task = task.model_copy(update={"question": issue.strip()})
        else:
            filter_counts["issues replaced by their commit message"] += 1
        rewritten_tasks.append(task)
    return rewritten_tasks
