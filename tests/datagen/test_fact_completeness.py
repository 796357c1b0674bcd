"""Facts on new Python syntax, on files with errors, on visibility, and on files with very many definitions."""

import sys
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.projects import write_files

from studyhall.corpus.documents import Corpus, Document, load_corpus
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.corpus.symbols.languages import detect_language, parse_source
from studyhall.datagen.facts.extractors import FactExtractor
from studyhall.datagen.passages import select_passages
from studyhall.recipes.data import FactKind

LIST_KINDS = ("methods", "fields", "members")


def get_answers(directory, files, kinds=None):
    index = SymbolIndex(load_corpus(write_files(directory, files)))
    extractor = FactExtractor(index)
    return {
        " ".join(filter(None, (fact.kind, fact.label, fact.ground_truth.detail))): fact.ground_truth.answer
        for symbol in index.symbols
        for fact in extractor.extract_facts(symbol, kinds or get_args(FactKind))
    }


NEW_STATEMENTS = [
    "type Pair[K = str, *Ts = *tuple[int, str], **P = [int]] = dict[K, int]",
    "é = 'é'; merged = {**row for row in rows}",
    "flat = [*(a or b) async for a, b in rows]",
    "total = sum(*row for row in rows)",
    "lazy import json",
    "if rows: lazy from a import (b, c)",
    "lazy = 1",
    "both = *[1], *(2,)",
    "text = t'{rows!r:>{width}}' + f'[{rows[\"=\"]},'",
    "match rows:\n    case +1 | {+2: [+3j]}: pass",
    "try: pass\nexcept KeyError, OSError: pass",
    "def nested[T: (int, str) = int](a=1):\n    return (a +  # comment\n  a)",
]


@given(st.lists(st.sampled_from(NEW_STATEMENTS), min_size=1, max_size=5), st.sampled_from(["", "    "]))
def test_python_3_15_parses_without_error_and_keeps_its_positions(statements, indent):
    lines = [indent + line for statement in statements for line in statement.split("\n")]
    root = parse_source("\n".join(["if rows:" if indent else "", *lines, "LAST = 1\n"]), detect_language("a.py"))
    assert not root.has_error
    assert (root.children[-1].text, root.children[-1].start_point) == (b"LAST = 1", (len(lines) + 1, 0))


def test_facts_on_new_syntax_quote_the_source(tmp_path):
    files = {
        "base.py": "class Store: ...\nclass Bag(Store): ...\n",
        "box.py": "lazy from base import Store\nclass Box[\n    T = str,\n](Store):\n"
        "    def put[K = int](self, rows={**r for r in R}, limit=+4): ...\n",
    }
    expected = {
        "subclasses Store": "Bag, Box",
        "methods Box": "put",
        "signature Box.put": "rows, limit",
        "default Box.put rows": "{**r for r in R}",
        "default Box.put limit": "+4",
    }
    assert expected.items() <= get_answers(tmp_path, files).items()


def test_no_list_fact_is_extracted_from_file_with_syntax_error(tmp_path):
    files = {
        "base.py": "class Store: ...\nclass Bag(Store): ...\nclass Tin: ...\nclass Can(Tin): ...\n",
        "box.py": "from base import Store\nclass Box(Store:\n    pass\n",
        "cart.ts": "export class Cart {\n  add() {}\n}\n  remove(): void {}\n}\n",
    }
    assert get_answers(tmp_path, files, [*LIST_KINDS, "subclasses"]) == {"subclasses Tin": "Can"}


@pytest.mark.parametrize(
    ("path", "source", "expected"),
    [
        (
            "A.java",
            "class A { public\n int a, _b; int c; protected int d; private int e; public void f() {} void g() {} }"
            "interface I { int N = 1; void h(); private void i() {} } enum E { X, Y; public final int z = 0; }",
            {"fields A": "a, _b", "methods A": "f", "fields I": "N", "methods I": "h", "members E": "X, Y"},
        ),
        (
            "a.rs",
            "struct A { pub a: u8, pub(crate) b: u8, c: u8 }\nimpl A { pub const N: u8 = 1; }\n"
            "enum E { X { y: u8 }, Z }\nimpl E { pub const M: u8 = 1; }",
            {"fields A": "a", "members E": "X, Z"},
        ),
        (
            "a.go",
            "package a\ntype a struct { B, c, Été int; 名 int }\ntype D struct { Base; E int }\n",
            {"fields a": "B, Été"},
        ),
        (
            "a.ts",
            "class A { a = 'private'; private b; protected c; #d; e() {} private f() {} constructor(private g) {} }\n"
            "class B { a; constructor(readonly b) {} c() {} [Symbol.iterator]() {} }\n"
            "class C { a; _b; } enum E { X, 'y-z' }",
            {"fields A": "a", "methods A": "e"},
        ),
        ("a.js", "class A { a; #b; c() { this.#b; } #d() {} }", {"fields A": "a", "methods A": "c"}),
        (
            "a.py",
            "class _A:\n    a = _b = 1\nclass B:\n    a = 1\n    b, c = 2, 3\n"
            "class E(Enum):\n    X = 1\n    if flag:\n        Y = 2\n",
            {"fields _A": "a"},
        ),
    ],
)
def test_public_member_list_is_exact_or_omitted(tmp_path, path, source, expected):
    assert get_answers(tmp_path, {path: source}, LIST_KINDS) == expected


def repeat_template(template, count):
    return "".join(template.format(index=index) for index in range(count))


def count_executed_lines(count):
    """Return the Python lines executed to derive the facts and passages of `count` definitions of each type."""
    sources = {
        "p/__init__.py": repeat_template("from .a import run_{index}\nfrom .m{index} import *\n", count),
        "p/a.py": repeat_template("CODE_{index} = 1\ndef run_{index}(a=1):\n    raise KeyError\n", count)
        + repeat_template("class Base{index}:\n    def get_{index}(self): ...\n", count)
        + "def main():\n"
        + repeat_template("    value_{index} = run_{index}()\n", count),
        "p/b.py": "class Base:\n"
        + repeat_template("    def get_{index}(self): ...\n", count)
        + "class Child(Base):\n"
        + repeat_template("    def get_{index}(self): ...\n", count),
        "test_a.py": repeat_template("from p.a import run_{index}\n", count),
    } | {f"p/m{index}.py": f"def load_{index}(): ...\ndef main(): main()\n" for index in range(count)}
    documents = {path: Document(path, text, "tests" if "test" in path else "code") for path, text in sources.items()}
    index, line_count = SymbolIndex(Corpus("c", "c", documents)), 0

    def trace_line(*_):
        nonlocal line_count
        line_count += 1
        return trace_line

    previous_trace = sys.gettrace()
    sys.settrace(trace_line)
    try:
        extractor = FactExtractor(index)
        kinds = {
            fact.kind for symbol in index.by_importance for fact in extractor.extract_facts(symbol, get_args(FactKind))
        }
        select_passages(index, 500)
    finally:
        sys.settrace(previous_trace)
    assert kinds >= {"constant", "import", "tests", "caller", "callee", "overrides"}
    return line_count


def test_work_grows_linearly_with_the_number_of_definitions():
    count_executed_lines(2)  # Compiles the queries and patterns.
    assert count_executed_lines(200) < 4.2 * count_executed_lines(50)
