"""Composes an answer from the lines that a demonstration has read, so that it teaches quoting and not invention."""

import re
import textwrap
from collections.abc import Sequence

from ...corpus.documents import Corpus
from ...corpus.search.entries import Entry, extract_first_sentence, get_parameters
from ...corpus.symbols.index import WORD
from ...corpus.symbols.languages import detect_language
from .passages import format_recall_answer

PARAMETER_LINE_COUNT = 4
MAX_EXAMPLE_LINES = 8
# A fenced block, the first paragraph of a reStructuredText literal block, or a doctest.
_EXAMPLE = re.compile(
    r"^[ *]*```(?P<tag>\w*).*\n(?P<fenced>(?:.*\n)+?)[ *]*```"
    r"|^(?P<indent> *)(?:\.\. (?:sourcecode|code-block|code):: ?(?P<language>\w*).*|[^.\s].*::)\n\n"
    r"(?P<literal>(?:(?P=indent) +\S.*\n)+)(?=\s*\n|\s*\"\"\")"
    r"|(?P<doctest>^ *>>> .*\n(?: *[^\s\"].*\n)*)(?=\s*\n|\s*\"\"\")",
    re.MULTILINE,
)


def get_line_count(entry: Entry, read_lines: int) -> int:
    """Return how many lines to read. It depends only on what a search hit shows."""
    return min(read_lines, PARAMETER_LINE_COUNT) if entry.kind == "parameter" else read_lines


def read_passage(corpus: Corpus, entry: Entry, read_lines: int) -> list[str]:
    """Return the lines of `entry` that reading from its cited line shows."""
    end_line = min(entry.end_line, entry.line + get_line_count(entry, read_lines) - 1)
    return corpus.documents[entry.path].lines[entry.line - 1 : end_line]


def compose_answer(entry: Entry, shown_lines: Sequence[str], is_lookup: bool = False) -> str:
    """Return the API, its summary and an example. With `is_lookup`, the question has named the API already."""
    subject = f"`{entry.label}`:" if is_lookup else format_recall_answer(entry)
    example = extract_example(shown_lines) or _format_call(entry, shown_lines)
    sentence = extract_first_sentence(entry.doc)
    is_shown = set(WORD.findall(sentence)) <= set(WORD.findall("\n".join(shown_lines)))
    return "\n\n".join(filter(None, (f"{subject} {sentence if is_shown else entry.summary}".strip(" :"), example)))


def append_citations(answer: str, entry: Entry, alternative: Entry | None) -> str:
    lines = [f"Source: {entry.path}:{entry.line}"]
    if alternative:
        lines.append(f"Related: `{alternative.alias or alternative.label}` ({alternative.path}:{alternative.line})")
    return "\n\n".join([answer, "\n".join(lines)])


def extract_example(lines: Sequence[str]) -> str:
    """Return the first short example that is complete within `lines`, as a fenced block, or an empty string."""
    for match in _EXAMPLE.finditer("\n".join(lines) + "\n"):
        code = textwrap.dedent(match["fenced"] or match["literal"] or match["doctest"]).rstrip()
        if code.count("\n") < MAX_EXAMPLE_LINES:
            return f"```{match['tag'] or match['language'] or ''}\n{code}\n```"
    return ""


def _format_call(entry: Entry, shown_lines: Sequence[str]) -> str:
    """Return a call of `entry` with the required parameters that `shown_lines` have."""
    symbol, language = entry.symbol, detect_language(entry.path)
    if symbol is None or language is None or entry.alias or entry.kind == "parameter":
        return ""
    # The symbol doesn't record whether a method is static, or whether a Ruby parameter is a keyword.
    if language.has_global_names and (symbol.owner or language.name == "ruby"):
        return ""
    is_callable = symbol.kind == "function" or (symbol.kind == "class" and language.name == "python")
    if not is_callable or any(name.endswith("property") for name in symbol.decorators):
        return ""
    shown_text = "\n".join(shown_lines)
    required_names = [name for name, default in get_parameters(symbol).items() if default is None]
    arguments = [name if re.search(rf"(?<![*\w]){re.escape(name)}\b", shown_text) else "..." for name in required_names]
    is_static = not {"staticmethod", "classmethod"}.isdisjoint(symbol.decorators) or symbol.kind == "class"
    receiver = symbol.owner if is_static else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", symbol.owner).lower()
    callee = ".".join(filter(None, (receiver, symbol.name)))
    return f"```{language.name}\n{callee}({', '.join(dict.fromkeys(arguments))})\n```"
