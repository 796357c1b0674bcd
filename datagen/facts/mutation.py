"""Mutates an in-memory copy of the corpus, so that memorized answers are wrong and the source must be read."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from ...corpus.documents import Corpus
from ...corpus.symbols.index import SymbolIndex
from ...corpus.symbols.languages import detect_language
from ...corpus.symbols.parser import Symbol, read_symbols
from .extractors import Fact, FactAnswer, get_accepted_literals

_WORDS = "auto strict utf-16 left none basic warn local plain upper last linear silent hourly compact".split()  # noqa: SIM905
_BUILTIN_ERROR_NAMES = ("TypeError", "ValueError", "RangeError", "Error", "RuntimeError", "KeyError")
_RAISE_TEMPLATES = {
    "python": "raise {}({!r})",
    "cpp": 'throw {}("{}");',
    "csharp": 'throw new {}("{}");',
    "kotlin": 'throw {}("{}")',
    "ruby": 'raise {}, "{}"',
}
EditFunction = Callable[[Fact, list[str], random.Random], Fact | None]
"""Edits a file's lines in place, preserving line numbers, and returns the updated fact or None."""


def mutate_default_values(corpus: Corpus, facts: Iterable[Fact], seed: str) -> tuple[Corpus, dict[str, Fact]]:
    """Return the mutated copy of `corpus` and the updated facts, keyed by original id. Failed edits give no fact."""
    return _apply_edits(corpus, facts, seed, _set_default, _has_default)


def inject_default_values(corpus: Corpus, index: SymbolIndex, symbols: Iterable[Symbol]) -> tuple[Corpus, list[Fact]]:
    """Return a copy of `corpus` with a default on the last required parameter of `symbols`, and the new facts.

    With few real defaults, a model would memorize them instead of learning to read them.
    """
    required_parameters = ((s, [name for name, value in s.parameters.items() if not value]) for s in symbols)
    placeholder_facts = (
        Fact("default", symbol, index.get_shortest_unique_name(symbol), FactAnswer([""], [], detail=names[-1]))
        for symbol, names in required_parameters
        if names and names[-1].isidentifier() and names[-1] not in ("self", "cls", "this")
        # C has no defaults, and those of C++ belong on the prototype.
        if not index.files[symbol.path].language.is_c_family
    )
    corpus, injected_facts = _apply_edits(corpus, placeholder_facts, "", _add_default, _has_default)
    return corpus, list(injected_facts.values())


def inject_raise_statements(corpus: Corpus, index: SymbolIndex, symbols: Iterable[Symbol]) -> tuple[Corpus, list[Fact]]:
    """Return a copy of `corpus` with a raise statement in `symbols` that have none, and the new facts.

    Too few real functions raise exactly one error type to train the reading of function bodies.
    """
    error_names = sorted(
        {name for symbol in index.symbols for name in symbol.raises if name} | set(_BUILTIN_ERROR_NAMES)
    )

    def inject_raise(fact: Fact, lines: list[str], rng: random.Random) -> Fact | None:
        symbol = fact.symbol
        body = range(symbol.name_line, min(symbol.end_line, len(lines)))
        candidate_indices = [i for i in body if re.fullmatch(r"\s+(return\b.*[^,({\[]|[\w.]+\(.*\);?)", lines[i])]
        if not candidate_indices:
            return None
        line_index = rng.choice(candidate_indices)
        name = rng.choice(error_names) if rng.random() < 0.6 else f"{rng.choice(_WORDS[3:]).title()}Error"
        statement = _RAISE_TEMPLATES.get(index.files[symbol.path].language.name, "throw new {}({!r});")
        indent = lines[line_index].removesuffix(lines[line_index].lstrip())
        lines[line_index] = indent + statement.format(name, " ".join(rng.sample(_WORDS, 2)))
        return replace(
            fact, ground_truth=FactAnswer([name], [(symbol.path, symbol.name_line), (symbol.path, line_index + 1)])
        )

    placeholder_facts = (
        Fact("raises", s, index.get_shortest_unique_name(s), FactAnswer([""], []))
        for s in symbols
        if s.kind == "function" and not s.raises and index.files[s.path].language.name != "c"
    )
    corpus, injected_facts = _apply_edits(
        corpus, placeholder_facts, "", inject_raise, lambda symbol, claim: symbol.raises == claim.accepted
    )
    return corpus, list(injected_facts.values())


def _apply_edits(
    corpus: Corpus,
    facts: Iterable[Fact],
    seed: str,
    edit: EditFunction,
    is_consistent: Callable[[Symbol, FactAnswer], bool],
) -> tuple[Corpus, dict[str, Fact]]:
    documents, changed_facts, facts_by_path = dict(corpus.documents), {}, defaultdict(list)
    for fact in facts:
        facts_by_path[fact.symbol.path].append(fact)
    for path, file_facts in facts_by_path.items():
        if path not in documents or not (language := detect_language(path, documents[path].text)):
            continue
        lines = documents[path].text.split("\n")
        edited_facts = {fact.id: edit(fact, lines, random.Random(seed + fact.id)) for fact in file_facts}
        documents[path] = replace(documents[path], text="\n".join(lines))
        # The edits use regular expressions, so each result is verified by parsing the file again.
        parsed_symbols = {(s.name_line, s.name): s for s in read_symbols(documents[path], language).symbols}
        for fact_id, fact in edited_facts.items():
            symbol = fact and parsed_symbols.get((fact.symbol.name_line, fact.symbol.name))
            if fact and symbol and is_consistent(symbol, fact.ground_truth):
                changed_facts[fact_id] = fact
    return replace(corpus, documents=documents), changed_facts


def _set_default(fact: Fact, lines: list[str], rng: random.Random) -> Fact | None:
    if fact.symbol.declaration:  # `lines` are those of the definition's file.
        return None
    old_value, line_index = fact.ground_truth.answer, fact.ground_truth.evidence_lines[-1][1] - 1
    default_pattern = re.compile(rf"(\b{fact.ground_truth.detail}\b[^=]*?=\s*){re.escape(old_value)}(?![\w.])")
    if not default_pattern.search(lines[line_index]):
        return None
    value = _sample_different_value(old_value, fact, rng)
    for index in (*_find_overload_line_indices(fact.symbol, lines), line_index):
        lines[index] = default_pattern.sub(lambda match: match[1] + value, lines[index], count=1)
    return replace(fact, ground_truth=replace(fact.ground_truth, accepted=get_accepted_literals(value)))


def _find_overload_line_indices(symbol: Symbol, lines: list[str]) -> range:
    """Return the zero-based line indices of the Python overloads that precede `symbol`.

    An overload can repeat a default, and the source would have two answers if it were left unchanged.
    """
    first_index = definition_index = symbol.name_line - 1
    for index in reversed(range(definition_index)):
        if definition_match := re.match(r"\s*(?:async )?(?:def|class) (\w+)", lines[index]):
            if definition_match[1] != symbol.name:
                break
            first_index = index
    return range(first_index, definition_index)


def _add_default(fact: Fact, lines: list[str], rng: random.Random) -> Fact | None:
    symbol, name = fact.symbol, fact.ground_truth.detail
    for line_index in range(symbol.name_line - 1, min(symbol.end_line, len(lines))):
        if match := re.search(
            rf"(?<![\w*.]){name}\??(: (?:[^,()<>\[\]=]|<[^<>]*>|\[[^\[\]]*\])+)?(?=[,)]|$)", lines[line_index]
        ):
            identifier = rng.choice(_WORDS[3:]) + rng.choice(_WORDS[3:]).title()
            value = identifier if rng.random() < 0.3 else _sample_different_value("", fact, rng)
            assignment_prefix = f"{name}{match[1]} = " if match[1] else f"{name}="
            lines[line_index] = (
                lines[line_index][: match.start()] + assignment_prefix + value + lines[line_index][match.end() :]
            )
            evidence_lines = [(symbol.path, symbol.name_line), (symbol.path, line_index + 1)]
            return replace(fact, ground_truth=FactAnswer(get_accepted_literals(value), evidence_lines, detail=name))
    return None


def _has_default(symbol: Symbol, claim: FactAnswer) -> bool:
    return symbol.parameters.get(claim.detail) == claim.answer


def _sample_different_value(old_value: str, fact: Fact, rng: random.Random) -> str:
    """Return a random literal that differs from `old_value`, of the same type if that is recognizable."""
    booleans = ["True", "False"] if fact.symbol.path.endswith(".py") else ["true", "false"]
    numbers = [*(str(rng.randrange(2, 10 ** rng.randint(1, 3))) for _ in range(2)), "1"]
    strings = [f'"{word}"' for word in rng.sample(_WORDS, 2)]
    if old_value in booleans:
        candidates = booleans
    elif old_value[-1:].isdigit():
        candidates = numbers
    elif old_value.endswith(('"', "'")):
        candidates = strings
    else:
        candidates = [*booleans, *numbers, *strings]
    return rng.choice([value for value in candidates if value != old_value.replace("'", '"')])
