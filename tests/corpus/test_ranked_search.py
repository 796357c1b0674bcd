"""The entries, terms and ranking of the search tool."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studyhall.corpus.documents import Corpus, Document
from studyhall.corpus.search.entries import extract_first_sentence, iter_entries
from studyhall.corpus.search.ranked import RankedSearchIndex
from studyhall.corpus.search.terms import extract_terms
from studyhall.corpus.symbols.index import SymbolIndex


def create_index(path, text, role="code"):
    return SymbolIndex(Corpus("demo", "", {path: Document(path, text, role)}))


@pytest.fixture(scope="module")
def search_index(index):
    return RankedSearchIndex(index)


def test_spellings_of_a_name_share_their_terms():
    assert extract_terms("trimBlocks") == extract_terms("trim_blocks") == ["trim", "block", "trim_blocks"]
    assert extract_terms("How do I get it trimming the blocks?") == ["get", "trim", "block"]
    assert extract_terms("HTTPServer") == ["http", "server", "http_server"]


@pytest.mark.parametrize(
    "description",
    [
        ":param retries: How often to\n        try again.",
        ":param int retries: How often to try again.",
        "Args:\n        retries (int, optional): How often to\n            try again.",
        "Parameters\n    ----------\n    retries : int\n        How often to try again.",
        "`retries`\n        How often to try again.",
        "* **retries** - *(optional)* How often to try again.",
    ],
)
def test_a_documented_parameter_is_an_entry_in_each_docstring_style(description):
    text = f'class Client:\n    """Talks.\n\n    {description}\n    """\n\n    def __init__(self, retries=1): ...\n'
    (entry,) = (entry for entry in iter_entries(create_index("a.py", text)) if entry.kind == "parameter")
    assert (entry.label, entry.summary) == ("Client(retries=...)", "How often to try again.")
    assert "retries" in text.split("\n")[entry.line - 1]


def test_a_javadoc_parameter_cites_its_line_in_the_comment():
    text = "/**\n * Waits.\n * @param {number} delay - How long to wait.\n */\nexport function wait(delay) {}\n"
    entry = list(iter_entries(create_index("a.js", text)))[-1]
    assert (entry.label, entry.summary, entry.line) == ("wait(delay=...)", "How long to wait.", 3)


def test_a_registered_function_is_found_by_its_key():
    text = 'def do_sum(x):\n    """Adds up."""\n\n\nTABLE = {\n    "total": do_sum,\n}\n'
    output = RankedSearchIndex(create_index("a.py", text)).format_results("", "total", 1)
    assert output == 'a.py:1: do_sum ("total"): Adds up.'


def test_words_find_a_definition_and_roles_limit_the_hits(search_index):
    assert search_index.format_results("snapping prices to coins", "", 1) == (
        "money.py:5: round_cents: Snaps a price to the smallest coin."
    )
    for role, path in (("docs", "README.md"), ("tests", "tests/test_cart.py")):
        assert {hit.path for hit in search_index.find_hits("cart", [], 5, role)} == {path}


def test_named_entries_are_shown_and_only_a_name_in_no_file_is_reported_absent(search_index):
    lines = search_index.format_results("duty region", "shop.cart.Cart.add(), quantity, drop_item", 3).split("\n")
    assert [line.split(": ")[1] for line in lines[:3]].count("Cart.add") == 1
    assert lines[3:] == ["quantity has no definition here; grep for it.", "drop_item occurs in no file."]


def test_a_corpus_without_entries_has_no_hits():
    assert RankedSearchIndex(create_index("a.py", "1\n")).format_results("one", "", 5) == ""


@given(st.text("ab_ .:`*\n@(){}é\"'#-", max_size=60), st.text(max_size=20))
def test_any_docstring_and_query_give_one_line_for_each_hit(doc, query):
    assert "\n" not in extract_first_sentence(doc)
    search_index = RankedSearchIndex(create_index("a.py", f'def ab(a, b=1):\n    """{doc}"""\n'))
    hits = search_index.find_hits(f"ab {query}", [], 5)
    assert len(search_index.format_results(f"ab {query}", "", 5).splitlines()) == len(hits)
    assert all(1 <= hit.start_line <= hit.line <= hit.end_line for hit in hits)
