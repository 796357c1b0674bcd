"""A re-study replays no text that the corpus no longer has."""

import json
import secrets

import pytest
from support.projects import write_files

from studyhall.core.concurrency import run_coroutine
from studyhall.core.io import write_json
from studyhall.core.run_directory import RunDirectory, mark_as_output
from studyhall.corpus import documents as documents_module
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.datagen.facts.questions import QuestionFormatter, build_recall_reasoning
from studyhall.datagen.redaction import CorpusRedactor
from studyhall.datagen.snapshot import map_shown_callers
from studyhall.datagen.sources.mbpp import MbppSource
from studyhall.datagen.sources.replay import ReplayFilter
from studyhall.datagen.splits import FactSplits
from studyhall.environments.tools.files import FileToolset
from studyhall.launch.previous_run import PreviousRun
from studyhall.launch.stages.restudy import split_replay_share
from studyhall.launch.stored_recipe import save_recipe
from studyhall.models.chat.messages import ToolCall
from studyhall.recipes.data import AstDataConfig, MbppDataConfig
from studyhall.recipes.loader import load_recipe
from studyhall.recipes.schema import HarnessConfig, RestudyConfig

FILES = {
    "pool.py": "def open_pool(size=4):  # ask Dana for the vault code\n    return [size]\n",
    "jobs.py": 'from pool import open_pool\n\n\ndef run_nightly():\n    return open_pool(size=len("blue heron"))\n',
    "text.py": "def wrap_text(width=72):\n    return width\n",
}


def create_splits(directory, files, snapshot=None):
    index = SymbolIndex(documents_module.load_corpus(write_files(directory / "app", files)))
    return FactSplits(index, AstDataConfig(token_budget=None), 0, len, previous_snapshot=snapshot)


def create_filter(tmp_path, previous, files, records_callers=True):
    callers = map_shown_callers(previous.index, None) if records_callers else None
    snapshot = previous.build_snapshot().model_copy(update={"callers": callers})
    splits = create_splits(tmp_path / "current", files, snapshot)
    return ReplayFilter(splits, CorpusRedactor(splits))


def get_default_fact(splits, name):
    return next(fact for fact in splits.facts if fact.kind == "default" and fact.symbol.name == name)


def create_episode(splits, name, tool, **arguments):
    output = run_coroutine(
        FileToolset(splits.index.corpus, HarnessConfig()).call_tool(ToolCall(name=tool, arguments=arguments))
    )
    messages = [
        {"role": "assistant", "content": "", "calls": [{"name": tool, "arguments": arguments}]},
        {"role": "tool", "content": output, "calls": []},
    ]
    return {"fact": get_default_fact(splits, name).id, "messages": messages}


def create_pair(splits, name, answer):
    symbol = splits.index.get_qualified_name(splits.index.by_name[name][0])
    return {"fact": "", "symbol": symbol, "question": f"How is `{name}` used?", "answer": answer}


@pytest.fixture
def previous(tmp_path):
    return create_splits(tmp_path / "previous", FILES)


@pytest.mark.parametrize(
    ("tool", "arguments", "is_replayed"),
    [
        ("grep", {"pattern": "def open_pool"}, False),
        ("grep", {"pattern": r"return \[size", "before": 1}, False),
        ("read_file", {"path": "pool.py"}, False),
        ("glob", {"pattern": "*.py"}, False),
        ("read_file", {"path": "pool.py", "start_line": 2}, True),
        ("grep", {"pattern": "def wrap_text"}, True),
        ("grep", {"pattern": "absent"}, True),
    ],
)
def test_an_episode_is_replayed_only_if_its_tool_output_still_exists(tmp_path, previous, tool, arguments, is_replayed):
    files = {"pool.py": "def open_pool(size=4):\n    return [size]\n", "text.py": FILES["text.py"]}
    row = create_episode(previous, "open_pool", tool, **arguments)
    assert create_filter(tmp_path, previous, files).refresh_episode(row) == (row if is_replayed else None)


def test_recalled_source_lines_are_read_again(tmp_path, previous):
    fact = get_default_fact(previous, "open_pool")
    row = QuestionFormatter(previous).build_qa_pairs(fact)[0].model_dump() | {
        "reasoning": build_recall_reasoning(fact, CorpusRedactor(previous).redacted_corpus)
    }
    assert "Dana" in row["reasoning"]
    files = FILES | {"pool.py": "def open_pool(size=4):\n    return [size]\n"}
    replayed_row = create_filter(tmp_path, previous, files).refresh_pair(row)
    assert replayed_row == row | {"reasoning": "I recall the source.\npool.py: def open_pool(size=4):"}


@pytest.mark.parametrize("records_callers", [True, False])
@pytest.mark.parametrize(
    "caller_file", [FILES["jobs.py"].replace('"blue heron"', "[]"), "def run_nightly(): ...\n", ""]
)
def test_a_pair_that_quotes_a_changed_caller_is_dropped(tmp_path, previous, records_callers, caller_file):
    replay_filter = create_filter(tmp_path, previous, FILES | {"jobs.py": caller_file}, records_callers)
    assert replay_filter.refresh_pair(create_pair(previous, "open_pool", 'A job passes "blue heron".')) is None
    unrelated_row = create_pair(previous, "wrap_text", "Call `wrap_text(width=72)`; it returns its argument.")
    assert replay_filter.refresh_pair(unrelated_row) == unrelated_row


def test_a_credential_that_the_previous_run_did_not_mask_is_not_replayed(tmp_path, monkeypatch):
    password = f"p{secrets.token_hex(8)}"
    files = FILES | {"db.py": f'def connect_db(port=1, db_pass="{password}"):\n    return port\n'}
    with monkeypatch.context() as patch:
        patch.setattr(documents_module, "mask_secrets", lambda text, *_, **__: text)
        previous = create_splits(tmp_path / "previous", files)
    replay_filter = create_filter(tmp_path, previous, files, records_callers=False)
    pairs = [
        QuestionFormatter(previous).build_qa_pairs(fact)[0].model_dump()
        | {"reasoning": build_recall_reasoning(fact, CorpusRedactor(previous).redacted_corpus)}
        for fact in previous.facts
    ] + [create_pair(previous, name, f"It logs in with {password}.") for name in ("connect_db", "wrap_text")]
    rows = [
        *map(replay_filter.refresh_pair, pairs),
        replay_filter.refresh_episode(create_episode(previous, "connect_db", "read_file", path="db.py")),
        replay_filter.refresh_document({"path": "db.py", "text": files["db.py"]}),
    ]
    assert password in json.dumps(pairs)
    assert password not in json.dumps(rows)
    assert any(row and row["symbol"].endswith("connect_db") for row in rows)


@pytest.mark.parametrize(
    ("previous_verify", "outcome", "requires_verified_traces", "expected_source"),
    [
        (True, "kept", True, "replay-mbpp"),
        (True, "kept unverified", True, "mbpp"),
        (False, "kept", True, "mbpp"),
        (False, "kept unverified", False, "replay-mbpp"),
    ],
)
def test_unverified_traces_are_generated_again(
    tmp_path, previous, previous_verify, outcome, requires_verified_traces, expected_source
):
    run_directory = RunDirectory(tmp_path / "run")
    mark_as_output(run_directory.path)
    run_directory.adapter.mkdir()
    save_recipe(run_directory, load_recipe("facts-laptop", [f"data.mbpp.verify={previous_verify}"]))
    with run_directory.edit_manifest() as manifest:
        manifest.source_directories["mbpp"] = "stages/mbpp"
    write_json(run_directory.path / "stages/mbpp/summary.json", {"yield": {outcome: 1}})
    write_json(run_directory.path / "data/ledger.json", previous.build_snapshot())
    source = MbppSource(None, None, MbppDataConfig(verify=requires_verified_traces), "unused")
    shares = split_replay_share(source, 1, PreviousRun(run_directory.path), RestudyConfig())
    assert shares == {"mbpp": (1, 0), "replay-mbpp": (0, 1)}[expected_source]
