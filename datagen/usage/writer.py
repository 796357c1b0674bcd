"""The text that a model writes: docstrings for the corpus's examples, and new functions for its public API."""

import ast
import keyword
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.concurrency import CircuitBreaker, map_concurrently
from ...core.errors import ContextLengthError
from ...core.hashing import derive_seed
from ...corpus.search.entries import extract_first_sentence
from ...corpus.search.terms import extract_terms
from ...corpus.symbols.code_checks import extract_code_blocks
from ...corpus.symbols.parser import Symbol
from ...environments.code_extraction import collect_names, parse_code
from ...environments.task import Span
from ...inference.clients.base import ChatClient
from ...models.chat.messages import Message, create_assistant_message, create_user_message
from ..templates import PROMPTS
from .candidate import Candidate
from .library import Library, remove_annotations
from .slicing import Scope
from .verification import UsageTask

DEMONSTRATION_COUNT = 2
MAX_APIS_PER_SNIPPET = 3
MAX_NAME_WORDS = 3
MAX_DOCSTRING_CHARS = 600
MIN_DOCSTRING_WORDS = 3
MAX_ABBREVIATION_CHARS = 5
_STOP_WORDS = {"a", "an", "the", "of", "to", "in", "for", "from", "with", "and", "that", "is", "if", "on", "by", "this"}


def describe_candidate(candidate: Candidate, docstring: str = "") -> Candidate:
    """Name and document `candidate`, by default from the summaries of the functions that it calls."""
    docstring = docstring or _compose_docstring(candidate)
    words = [word for word in re.findall(r"[a-z]+", docstring.lower().partition(".")[0]) if word not in _STOP_WORDS]
    name = "_".join(["get" if word in ("return", "returns") else word for word in words][:MAX_NAME_WORDS])
    used_words = set(re.findall(r"\w+", " ".join([candidate.format_solution(), *map(" ".join, candidate.cases)])))
    if "_" not in name or name in used_words or keyword.iskeyword(name):
        name = f"compute_{name or 'result'}"
    return replace(candidate, name=name, docstring=docstring)


def _compose_docstring(candidate: Candidate) -> str:
    calls = [node for node in ast.walk(ast.parse(candidate.format_function())) if isinstance(node, ast.Call)]
    sentences = []
    for api in candidate.apis:
        call = next((call for call in calls if ast.unparse(call.func).rpartition(".")[2] == api.name), None)
        operands = [call.func.value] if call and api.owner and isinstance(call.func, ast.Attribute) else []
        operands += [*call.args, *(item.value for item in call.keywords)] if call else []
        names = [node.id for node in operands if isinstance(node, ast.Name)]
        if not (sentence := extract_first_sentence(api.doc)):
            words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", api.name).lower()
            sentence = f"Apply {words}{' to ' * bool(names)}{', '.join(names)}"
        options = [ast.unparse(item) for item in call.keywords if isinstance(item.value, ast.Constant)] if call else []
        sentences.append(f"{sentence.rstrip('.:')}{', with ' * bool(options)}{', '.join(options)}.")
    return "\nThen: ".join(sentences)


@dataclass
class CodeWriter:
    client: ChatClient
    library: Library
    filter_counts: Counter[str]
    seed: int
    is_teacher: bool

    def write_docstrings(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Describe each of `candidates`. Where the reply is unusable or quotes the code, the default applies."""
        requests = []
        for candidate in candidates:
            references = [self.library.format_reference(api) for api in candidate.apis]
            prompt = PROMPTS.render_template("usage_docstring", references=references, code=candidate.format_function())
            requests.append([create_user_message(prompt)])
        described_candidates = []
        for candidate, reply in zip(candidates, self._request_replies(requests, "docstrings"), strict=True):
            docstring = " ".join(reply.strip().partition("\n\n")[0].strip("\"'").split())
            is_relevant = self.is_teacher or _mentions_api(docstring, candidate)
            is_usable = is_relevant and _is_usable_docstring(docstring, candidate) and candidate.name not in docstring
            described_candidates.append(describe_candidate(candidate, docstring if is_usable else ""))
        return described_candidates

    def write_snippets(self, symbols: Sequence[Symbol], count: int, examples: Sequence[UsageTask]) -> list[Candidate]:
        """Request `count` functions for each of `symbols`. All but the first combine it with other functions."""
        rng, neighbors = random.Random(self.seed), defaultdict(list)
        # The other functions are known to run on simple inputs.
        for api in dict.fromkeys(example.candidate.apis[-1] for example in examples):
            neighbors[api.owner, self.library.find_public_module(api.parent or api)].append(api)
        groups = []
        for symbol in symbols:
            module = self.library.find_public_module(symbol.parent or symbol)
            others = [other for other in neighbors[symbol.owner, module] if other is not symbol]
            for index in range(count):
                other_count = min(len(others), index and rng.randrange(1, MAX_APIS_PER_SNIPPET))
                groups.append([symbol, *rng.sample(others, other_count)])
        # Every request starts with the same turns, which an engine computes once.
        shared_turns = [turn for example in _select_demonstrations(examples) for turn in self._build_turns(example)]
        requests = [[*shared_turns, self._build_request(group)] for group in groups]
        replies = self._request_replies(requests, "snippets")
        candidates = [self._parse_snippet(reply, group[0]) for reply, group in zip(replies, groups, strict=True)]
        self.filter_counts += Counter({"not a function that calls the corpus": candidates.count(None)})
        return list(filter(None, candidates))

    def _build_request(self, symbols: Sequence[Symbol]) -> Message:
        modules = filter(None, (self.library.find_public_module(symbol.parent or symbol) for symbol in symbols))
        imports = [self.library.get_module_import(module)[1] for module in dict.fromkeys(modules)]
        references = [self.library.format_reference(symbol) for symbol in symbols]
        return create_user_message(PROMPTS.render_template("usage_snippet", imports=imports, references=references))

    def _build_turns(self, example: UsageTask) -> list[Message]:
        candidate = example.candidate
        body = f'"""{candidate.docstring}"""\n{candidate.body}'
        code = candidate.format_script(example.observation.case, body)
        return [self._build_request(candidate.apis), create_assistant_message(f"```python\n{code}\n```")]

    def _parse_snippet(self, reply: str, symbol: Symbol) -> Candidate | None:
        """Return the first function in `reply`, with each later call to it as a case."""
        blocks = [code for language, code in extract_code_blocks(reply) if language in ("", "python")]
        statements = [node for tree in map(parse_code, blocks or [reply]) if tree for node in tree.body]
        function = next((node for node in statements if isinstance(node, ast.FunctionDef)), None)
        if function is None:
            return None
        scope, cases = Scope(self.library, ""), []
        for statement in statements:
            scope.resolve_names(statement)
            if statement is function:
                continue
            for node in ast.walk(statement):
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == function.name:
                    cases.append(scope.build_case([*node.args, *node.keywords]))
            if function.name not in collect_names(statement):
                scope.add_statement(statement)
        docstring = ast.get_docstring(function) or ""
        body = ast.Module(function.body[bool(docstring) :], [])
        function.args, function.returns = remove_annotations(function.args), None
        imports, apis = scope.list_imports(function), scope.list_apis(body)
        if symbol.owner and any(
            isinstance(node, ast.Attribute) and node.attr == symbol.name for node in ast.walk(body)
        ):
            apis.append(symbol)
        if imports is None or not apis or not any(cases):
            return None
        candidate = Candidate(
            "snippet",
            Span(path=symbol.path, start_line=symbol.start_line, end_line=symbol.end_line),
            tuple(apis),
            tuple(imports),
            ast.unparse(function.args),
            ast.unparse(body),
            tuple(filter(None, cases)),
        )
        return describe_candidate(candidate, docstring if _is_usable_docstring(docstring, candidate) else "")

    def _request_replies(self, requests: Sequence[list[Message]], label: str) -> list[str]:
        """Return the text of each reply, or an empty string if the request or the reply is too long."""

        async def request_reply(index: int) -> str:
            messages = requests[index]
            seed = derive_seed(self.seed, messages[-1].content, repeat_indices[index])
            try:
                reply = await self.client.generate_reply(messages, (), seed)
            except ContextLengthError:
                return ""
            return "" if reply.cut_off else reply.message.content

        seen_counts, repeat_indices = Counter[str](), []
        for messages in requests:
            repeat_indices.append(seen_counts[messages[-1].content])
            seen_counts[messages[-1].content] += 1
        circuit_breaker = CircuitBreaker(label)
        request = circuit_breaker.wrap_request(request_reply)
        replies = map_concurrently(request, range(len(requests)), self.client.concurrency, label)
        circuit_breaker.raise_on_failures()
        return [reply or "" for reply in replies]


def _is_usable_docstring(docstring: str, candidate: Candidate) -> bool:
    """Return whether `docstring` is prose that does not show a call of the solution."""
    names = "|".join(re.escape(api.name) for api in candidate.apis)
    has_code = re.search(rf"```|\bdef |\.(?:{names})\b|\b(?:{names})\(", docstring)
    return not has_code and len(docstring.split()) >= MIN_DOCSTRING_WORDS and len(docstring) <= MAX_DOCSTRING_CHARS


def _mentions_api(docstring: str, candidate: Candidate) -> bool:
    """Return whether `docstring` shares a word with an API or spells out its name, as "square root" does `sqrt`.

    A small model sometimes describes another function.
    """
    reference_terms = extract_terms(" ".join(f"{api.name} {api.doc[:200]}" for api in candidate.apis))
    has_shared_term = not set(reference_terms).isdisjoint(extract_terms(docstring.partition(" ")[2]))
    names = (api.name.lower() for api in candidate.apis if len(api.name) <= MAX_ABBREVIATION_CHARS)
    return has_shared_term or any(re.search(r"\b" + r"\w* ?".join(name), docstring.lower()) for name in names)


def _select_demonstrations(examples: Sequence[UsageTask]) -> list[UsageTask]:
    """Return a short example with one call and one with two, on the type of input that is most common."""
    type_counts = Counter(example.observation.annotations[0] for example in examples)

    def compute_rank(example: UsageTask) -> tuple[int, bool, bool, int]:
        candidate, observation = example.candidate, example.observation
        has_prose = not candidate.docstring.startswith("Apply ")
        has_data = "[" in " ".join(observation.case) and not any(api.owner for api in candidate.apis)
        length = len(candidate.format_script(observation.case) + candidate.docstring)
        return type_counts[observation.annotations[0]], has_data, has_prose, -length

    by_api_count = {len(example.candidate.apis): example for example in sorted(examples, key=compute_rank)}
    return [by_api_count[count] for count in sorted(by_api_count)[:DEMONSTRATION_COUNT]]
