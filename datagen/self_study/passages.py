"""Selects the passages to write how-to questions on, and describes each as a task."""

import re

from ...core.hashing import compute_hash
from ...corpus.search.entries import CONSTRUCTOR_NAMES, Entry, get_parameters
from ...corpus.search.ranked import RankedSearchIndex, is_public_entry
from ...corpus.symbols.index import WORD, SymbolIndex
from ...environments.task import Span, Task

MIN_SECTION_CHARS = 120
MAX_SECTION_NAMES = 3
_CHANGELOG_PATH = re.compile(r"(?i)(^|/)(change(s|log)?|history|news|releases?|release[-_]notes)(\.|/|$)")


def select_entries(search_index: RankedSearchIndex) -> list[Entry]:
    """Return the public definitions, their documented parameters and the documentation sections, most useful first."""
    index = search_index.index
    exported_names = {
        item.name for path, file in index.files.items() if index.is_package_entry(path) for item in file.imports
    }
    documented_names = {word for d in index.corpus.get_documents_by_role("docs") for word in WORD.findall(d.text)}

    def compute_priority(entry: Entry) -> float:
        if entry.symbol is None:
            return 2.0
        top_level_name = entry.symbol.local_name.partition(".")[0]
        is_exported = top_level_name in exported_names or entry.alias or index.is_package_entry(entry.path)
        priority = (1 + min(len(entry.doc), 200) / 400) * (2 if is_exported else 1) * (1 if entry.doc else 0.2)
        # A question on a required parameter is really one on its function.
        is_required = entry.kind == "parameter" and get_parameters(entry.symbol).get(entry.name, "") is None
        weight = 0.3 if is_required else 0.8 if entry.symbol.kind == "variable" else 1
        return priority * weight * (1.3 if entry.name in documented_names else 1)

    entries = [entry for entry in search_index.entries if _is_studied(entry, index)]
    entries.sort(key=lambda entry: (-compute_priority(entry), entry.path, entry.line))
    # An override that repeats the description of its base method adds little, so it goes last.
    first_entries = {(entry.name, entry.doc): entry for entry in reversed(entries)}
    return sorted(entries, key=lambda entry: first_entries[entry.name, entry.doc] is not entry)


def build_task(index: SymbolIndex, entry: Entry, question: str, kind: str = "how-to") -> Task:
    """Return a task that is passed by naming `entry` or, for a section that names no API, by citing its file."""
    names = get_answer_names(index, entry)
    return Task(
        id=f"{kind}-{compute_hash(question)[:12]}",
        question=question,
        answer=format_recall_answer(entry),
        kind=kind,
        symbol=index.get_qualified_name(entry.symbol) if entry.symbol else "",
        source=Span(path=entry.path, start_line=entry.start_line, end_line=entry.end_line),
        accepted=names,
        match="mention" if names else "citation",
        files=[] if names else [entry.path],
    )


def get_answer_names(index: SymbolIndex, entry: Entry) -> list[str]:
    if entry.symbol:
        return list(filter(None, (entry.name, entry.alias)))
    words = (word for code in re.findall(r"`([^`\n]+)`", entry.doc) for word in WORD.findall(code)[-1:])
    names = list(dict.fromkeys(word for word in words if word in index.by_name))
    return names if len(names) <= MAX_SECTION_NAMES else []


def format_recall_answer(entry: Entry) -> str:
    """Return the shortest answer, which has no line number: a model can't recall one."""
    if entry.symbol is None:
        return f'See "{entry.name}" in {entry.path}.' if entry.name else f"See {entry.path}."
    return f"Use `{entry.alias}` (`{entry.label}`)." if entry.alias else f"Use `{entry.label}`."


def get_description(index: SymbolIndex, entry: Entry, max_chars: int) -> str:
    """Return the documentation of `entry` on one line or, if it has none, its source."""
    text = entry.doc or index.corpus.documents[entry.path].get_excerpt(entry.line, entry.end_line)
    return " ".join(text[: 4 * max_chars].split())[:max_chars]


def _is_studied(entry: Entry, index: SymbolIndex) -> bool:
    role = index.corpus.documents[entry.path].role
    if entry.symbol is None:
        return role == "docs" and len(entry.doc) >= MIN_SECTION_CHARS and not _CHANGELOG_PATH.search(entry.path)
    is_constructor = entry.kind == "symbol" and entry.name in CONSTRUCTOR_NAMES
    return role == "code" and is_public_entry(entry) and not is_constructor and not entry.symbol.has_parse_error
