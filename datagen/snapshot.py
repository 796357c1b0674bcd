"""A record of the corpus at the time of a run, so that a later run can train on the differences only."""

from pydantic import BaseModel, field_serializer

from ..core.hashing import compute_hash
from ..corpus.symbols.index import SymbolIndex
from ..corpus.symbols.parser import Symbol

SHOWN_CALLERS_PER_ROLE = 2


class CorpusSnapshot(BaseModel):
    texts: dict[str, str]
    """A hash of each file by its path, and of each definition by its qualified name."""
    names: frozenset[str]
    hidden: frozenset[str]
    """The held-out names, which occur in no training data."""
    facts: frozenset[str]
    studied: frozenset[str]
    callers: dict[str, list[str]] | None = None
    """The callers that a prompt may have included with each definition, by qualified name. None if not recorded."""

    @field_serializer("names", "hidden", "facts", "studied")
    def _serialize_sorted(self, values: frozenset[str]) -> list[str]:
        return sorted(values)


def compute_text_hashes(index: SymbolIndex) -> dict[str, str]:
    documents = index.corpus.documents
    definitions = {
        index.get_qualified_name(s): compute_hash(documents[s.path].get_excerpt(s.start_line, s.end_line))
        for s in index.symbols
    }
    return definitions | {path: compute_hash(document.text) for path, document in documents.items()}


def get_shown_callers(index: SymbolIndex, symbol: Symbol) -> list[Symbol]:
    """Return the functions that a model reads with `symbol`: its first callers in code, then those in tests."""
    # Callers are indexed by name, so an ambiguous name could match the callers of another symbol.
    callers = index.callers.get(symbol.name, []) if len(index.by_name[symbol.name]) == 1 else []
    functions = [caller for caller in callers if caller.kind == "function" and symbol not in (caller, caller.parent)]
    shown_callers = []
    for role in ("code", "tests"):
        role_callers = [caller for caller in functions if index.corpus.documents[caller.path].role == role]
        shown_callers += role_callers[:SHOWN_CALLERS_PER_ROLE]
    return shown_callers


def map_shown_callers(index: SymbolIndex, previous_snapshot: CorpusSnapshot | None) -> dict[str, list[str]]:
    """Return the value of `CorpusSnapshot.callers`.

    Replayed rows were generated with the callers in `previous_snapshot`, so those are included.
    """
    previous_callers = (previous_snapshot and previous_snapshot.callers) or {}
    defined_names = {index.get_qualified_name(symbol) for symbol in index.symbols}
    callers = {}
    for symbol in index.by_importance:
        name = index.get_qualified_name(symbol)
        caller_names = {
            *map(index.get_qualified_name, get_shown_callers(index, symbol)),
            *previous_callers.get(name, []),
        }
        callers[name] = sorted(caller_names & defined_names)
    return {name: caller_names for name, caller_names in callers.items() if caller_names}
