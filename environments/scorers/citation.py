"""Checks which files an episode read, and which its answer cites."""

import re
from collections.abc import Sequence

from ...corpus.documents import Corpus
from ...models.chat.messages import Message, iter_tool_results
from ..tools.files import normalize_tool_path
from .short_answer import resolve_path

_PATH_CHARACTER = r"[\w./\\@+~$-]"


def has_read_path(messages: Sequence[Message], path: str) -> bool:
    """Return whether a successful `read_file`, `grep` or `search` call in `messages` showed lines of `path`."""
    for call, output in iter_tool_results(messages):
        if output.startswith("Error:"):
            continue
        requested_path = str(call.arguments.get("path"))
        if call.name == "read_file" and (requested_path == path or normalize_tool_path(requested_path) == path):
            return True
        if call.name in ("grep", "search") and re.search(rf"(?m)^{re.escape(path)}:\d+:", output):
            return True
    return False


def cites_path(answer: str, path: str, corpus: Corpus) -> bool:
    """Return whether `answer` contains `path` as a whole path, in any spelling that a path answer may have."""
    filename = re.escape(path.rpartition("/")[2])
    mentions = re.findall(
        rf"(?<!{_PATH_CHARACTER})(?:{re.escape(path)}|{_PATH_CHARACTER}*?{filename})(?![\w/-]|\.\w)", answer
    )
    return any(mention == path or resolve_path(mention, corpus) == path for mention in mentions)
