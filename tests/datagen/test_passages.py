import textwrap

import pytest
from support.projects import ROOT, SHOP, write_files

from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.datagen.passages import get_excerpts, select_passages
from studyhall.datagen.sources.teacher_qa import TeacherQAGenerator
from studyhall.datagen.splits import FactSplits
from studyhall.recipes.data import AstDataConfig, TeacherDataConfig

MIT = (ROOT / "LICENSE").read_text()
CUSTOM_TERMS = "The recipient may keep one copy on each of its computers.\n" * 10
GUIDE = "Call `renew` each night, and the server extends every seat by one day.\n" * 12
C_SOURCE = "int add_cents(int left, int right) { return left + right; }\n" * 4


def read_passages(directory, files):
    index = SymbolIndex(load_corpus(write_files(directory, files)))
    return [excerpt["text"] for passage in select_passages(index, 4000) for excerpt in get_excerpts(index, passage)]


@pytest.mark.parametrize(
    "path",
    ["LICENSE-APACHE", "COPYING.LESSER", "crates/a/Licence.md", "MIT-LICENSE.txt", "LICENSES/Zlib.txt", "NOTICE"],
)
def test_a_license_file_is_recognized_by_its_name(tmp_path, path):
    assert read_passages(tmp_path, {path: CUSTOM_TERMS}) == []


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("legal/terms.txt", MIT, []),
        ("README.md", f"{GUIDE}\n## License\n\n{MIT}", [GUIDE]),
        ("money.swift", f"/*\n{textwrap.indent(MIT, ' * ', lambda _: True)} */\n{C_SOURCE}", [C_SOURCE]),
        ("money.scala", textwrap.indent(MIT, "// ", lambda _: True) + C_SOURCE, [C_SOURCE]),
        ("about.py", f'TERMS = """{MIT}"""\n', []),
        ("license.swift", C_SOURCE, [C_SOURCE]),
        ("docs/license-server.md", f"The license server.\n{GUIDE}", [f"The license server.\n{GUIDE}"]),
    ],
)
def test_license_text_is_removed_from_every_passage(tmp_path, path, text, expected):
    assert [passage.strip() for passage in read_passages(tmp_path, {path: text})] == [e.strip() for e in expected]


def test_removing_a_license_keeps_the_topics_of_the_other_requests(tmp_path):
    """Cached teacher replies stay valid only if their requests are unchanged."""
    topics = []
    for name in ("LICENSE", "MANUAL"):
        index = SymbolIndex(load_corpus(write_files(tmp_path / name / "shop", SHOP | {name: CUSTOM_TERMS})))
        requests = TeacherQAGenerator(
            FactSplits(index, AstDataConfig(), 0, len), TeacherDataConfig(pairs=200), 0
        ).requests
        topics.append({request.passage.title: request.topic for request in requests if not request.round})
    assert topics[1].pop("MANUAL")
    assert topics[0] == topics[1]
