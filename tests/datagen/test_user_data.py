"""A user's data set gives the same records however it is saved, and passes the secret and contamination filters."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.projects import ROOT, build_small_overrides, read_jsonl_rows, write_jsonl_file

from studyhall.core.errors import ConfigError, DataError
from studyhall.datagen.user_data import readers
from studyhall.launch.context import load_run_context
from studyhall.launch.stages.data import DatasetBuilder
from studyhall.launch.stages.training_data import tokenize_source
from studyhall.recipes.data import UserDatasetConfig
from studyhall.recipes.errors import RecipeError
from studyhall.recipes.loader import load_recipe

PAIRS = [('Say "café", please; twice', "    café\n\ncafé {{ x }}"), ("Six times seven?", "42")]
PAIR_ROWS = [{"prompt": prompt, "completion": completion} for prompt, completion in PAIRS]
SECRET = "q8Zr4Lm2Xv9Tb7Kd"


@pytest.fixture
def create_builder(project, tiny, tmp_path):
    def create(path, *overrides, stage="sft", model="llama"):
        mix = "sft.mix.ast=0", "sft.mix.practice=0", f"datasets.mine={path}", f"{stage}.mix.mine=1"
        mix += () if stage == "sft" else ("sft=null", f"{stage}.mix.{'practice' if stage == 'rl' else 'tulu3'}=0")
        recipe = load_recipe("facts-laptop", build_small_overrides(tiny[model], *mix, *overrides))
        return DatasetBuilder(load_run_context(project, recipe, tmp_path / "run"))

    return create


def generate_rows(builder):
    (name,) = builder.names
    return list(builder.generate_rows(name))


def tokenize_rows(builder):
    dataset = tokenize_source(builder, "user-mine", generate_rows(builder), builder.recipe.sft)
    return [(row.ids.tolist(), row.mask.tolist()) for example in dataset.examples for row in example]


def format_table(rows, **options):
    output = io.StringIO()
    csv.writer(output, **options).writerows(rows)
    return output.getvalue()


def write_parquet_file(path, rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_struct_array(pyarrow.array(rows)), path)
    return path


def test_each_chat_format_gives_the_same_token_ids(create_builder, tmp_path):
    def create_turn(role, content):
        return {"role": role, "content": content}

    formats = [
        lambda q, a: {"messages": [create_turn("user", q), create_turn("assistant", a)], "prompt": "unused"},
        lambda q, a: {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]},
        lambda q, a: {"instruction": q, "input": "", "output": a, "text": "unused"},
        lambda q, a: {"Question": q, "Answer": int(a) if a.isdigit() else a},
        lambda q, a: {"prompt": [create_turn("user", q)], "completion": [create_turn("assistant", a)]},
        lambda q, a: {"messages": [create_turn("user", [{"type": "text", "text": q}]), create_turn("assistant", a)]},
    ]
    expected = tokenize_rows(create_builder(write_jsonl_file(tmp_path / "pairs.jsonl", PAIR_ROWS)))
    assert len(expected) == len(PAIRS)
    for build_row in formats:
        path = write_jsonl_file(tmp_path / "chats.jsonl", [build_row(*pair) for pair in PAIRS])
        assert tokenize_rows(create_builder(path)) == expected
    path = write_jsonl_file(tmp_path / "mapped.jsonl", [{"Title": q, "body": a, "input": None} for q, a in PAIRS])
    mapping = "datasets.mine.columns.prompt=Title", "datasets.mine.columns.completion=body"
    assert tokenize_rows(create_builder(path, *mapping)) == expected


def test_rows_do_not_depend_on_how_the_file_was_saved(create_builder, tmp_path):
    expected = generate_rows(create_builder(write_jsonl_file(tmp_path / "pairs.jsonl", PAIR_ROWS)))
    table = [["Prompt", "Completion"], *PAIRS]
    files = {
        "array.json": json.dumps(PAIR_ROWS, indent=2, ensure_ascii=False).encode("utf-8-sig"),
        "crlf.jsonl": "\r\n\r\n{}\r\n".join(map(json.dumps, PAIR_ROWS)).encode("utf-16"),
        "comma.csv": format_table(table).encode(),
        "excel.CSV": format_table([["Export"], [], *table, ["", ""]], delimiter=";").encode("utf-8-sig"),
        "tab.tsv": format_table(table, delimiter="\t", lineterminator="\n").replace("\n", "\r\n").encode("utf-16"),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        assert generate_rows(create_builder(tmp_path / name)) == expected, name
    assert generate_rows(create_builder(write_parquet_file(tmp_path / "rows[1].parquet", PAIR_ROWS))) == expected
    (path := tmp_path / "legacy.csv").write_bytes(format_table(table).encode("cp1252"))
    assert generate_rows(create_builder(path, "datasets.mine.encoding=cp1252")) == expected
    with pytest.raises(DataError, match="line 2 is not utf-8"):
        generate_rows(create_builder(path))


@given(
    rows=st.lists(st.tuples(*[st.text(' a,;"\t\n|é', max_size=8)] * 2), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
)
def test_table_cells_are_read_exactly(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_bytes(format_table([("prompt", "completion"), *rows], delimiter=delimiter).encode())
    actual = readers.read_rows(UserDatasetConfig(path=str(path)), {"prompt", "completion"})
    assert [tuple(row.values()) for _, row in actual] == rows


@pytest.mark.parametrize("model", ["llama", "qwen"])
def test_tool_calls_give_the_same_token_ids_in_each_format(create_builder, tmp_path, model):
    row = read_jsonl_rows(ROOT / "examples/chats.jsonl")[-1]
    question, call, result, answer = row["messages"]
    sharegpt_row = {
        "conversations": [
            {"from": "human", "value": question["content"]},
            {"from": "function_call", "value": json.dumps(call["tool_calls"][0]["function"])},
            {"from": "observation", "value": result["content"]},
            {"from": "gpt", "value": answer["content"]},
        ],
        "tools": json.dumps([tool["function"] for tool in row["tools"]]),
    }
    paths = [write_jsonl_file(tmp_path / "a.jsonl", [row]), write_jsonl_file(tmp_path / "b.jsonl", [sharegpt_row])]
    builders = [
        create_builder(path, model=model) for path in [*paths, write_parquet_file(tmp_path / "c.parquet", [row])]
    ]
    expected, *others = map(tokenize_rows, builders)
    assert others == [expected, expected]
    (ids, mask), decode_tokens = expected[0], builders[0].run_context.policy.get_renderer().decode_tokens
    assert "Return the status of a build." in decode_tokens(ids)
    target_text = decode_tokens([token_id for token_id, is_target in zip(ids, mask, strict=True) if is_target])
    assert "get_build_status" in target_text
    assert "failed: lint" not in target_text


def test_parallel_tool_results_follow_the_order_of_their_calls(create_builder, tmp_path):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": name, "content": name} for name in "ba"]
    turns = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": None, "tool_calls": calls}, *results]
    (row,) = generate_rows(create_builder(write_jsonl_file(tmp_path / "a.jsonl", [{"messages": turns}])))
    assert [message.content for message in row.messages[2:]] == ["a", "b"]


@pytest.mark.parametrize(
    ("bad_row", "expected"),
    [
        ('{"prompt": "a"}', "no completion"),
        ('{"prompt": "a", "completion"', "invalid JSON"),
        ('{"text": "a"}', "raw text and chats"),
        ('{"title": "a"}', "the row has: title"),
        ('{"messages": [{"role": "robot", "content": "a"}]}', "the role 'robot'"),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "Only text parts"),
        ('{"messages": [{"role": "user", "content": "a"}, {"role": "tool", "content": "b"}]}', "no tool call"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(create_builder, tmp_path, bad_row, expected):
    (path := tmp_path / "a.jsonl").write_text(f"{json.dumps(PAIR_ROWS[0])}\n\n{bad_row}\n{json.dumps(PAIR_ROWS[1])}\n")
    with pytest.raises(DataError, match=rf"a\.jsonl, line 3: .*{expected}"):
        generate_rows(create_builder(path))
    if expected != "invalid JSON":
        assert len(generate_rows(create_builder(path, "datasets.mine.skip_invalid=true"))) == 2


def test_a_bad_table_row_is_named_by_its_first_line(create_builder, tmp_path):
    (path := tmp_path / "a.csv").write_text('prompt,completion\na,"b\nc"\nd,e,f\n')
    with pytest.raises(DataError, match=r"a\.csv, line 4: the row has 3 cells"):
        generate_rows(create_builder(path))


def test_secrets_are_masked(create_builder, tmp_path):
    call = {"name": "log_in", "arguments": {"password": SECRET}}
    turns = [{"role": "user", "content": f'api_key = "{SECRET}"'}, {"role": "assistant", "tool_calls": [call]}]
    for row in ({"messages": turns}, {"text": f'Set password = "{SECRET}" first.'}):
        (record,) = generate_rows(create_builder(write_jsonl_file(tmp_path / "a.jsonl", [row])))
        assert "<masked>" in str(record)
        assert SECRET not in str(record)


def test_exam_text_and_held_out_symbols_are_removed(create_builder, tmp_path):
    answer = "The total is computed once for each order and then stored until the order is changed again."
    exam = write_jsonl_file(tmp_path / "exam.jsonl", [{"question": "When is the total computed?", "answer": answer}])
    path = write_jsonl_file(tmp_path / "a.jsonl", [{"text": f"Note. {answer}"}, {"text": "Unrelated."}])
    assert generate_rows(create_builder(path, f"eval.exam={exam}")) == [{"path": "mine", "text": "Unrelated."}]

    run_context = create_builder(path).run_context
    held_out_name = min(run_context.splits.held_out_names)
    (path := tmp_path / "notes.md").write_text(f"First.\nCall {held_out_name}.\nLast.")
    assert generate_rows(create_builder(path)) == [{"path": "mine", "text": "First.\nLast."}]
    exam_rows = [{"prompt": task.question, "completion": "?"} for task in run_context.question_formatter.build_exam()]
    assert len(generate_rows(create_builder(write_jsonl_file(tmp_path / "b.jsonl", exam_rows + PAIR_ROWS)))) == 2


def test_prompts_and_tasks(create_builder, tmp_path):
    path = write_jsonl_file(tmp_path / "a.jsonl", PAIR_ROWS[1:])
    (prompt,) = generate_rows(create_builder(path, "harness.system_prompt=Be exact.", stage="opd"))
    assert [message.content for message in prompt.messages] == ["Be exact.", "Six times seven?"]
    (task,) = generate_rows(create_builder(path, stage="rl"))
    assert (task.question, task.accepted) == ("Six times seven?", ["42"])
    write_jsonl_file(
        path, [{"question": "Why?", "answer": "Because it is computed once and is then stored for later."}]
    )
    with pytest.raises(ConfigError, match="need a judge"):
        create_builder(path, stage="rl").check_config()


def test_the_cache_key_depends_on_the_content_and_not_on_the_path(create_builder, tmp_path):
    def get_key(name, rows):
        return create_builder(write_jsonl_file(tmp_path / name, rows)).get_stage_path("user-mine")

    assert get_key("a.jsonl", PAIR_ROWS) == get_key("b.jsonl", PAIR_ROWS) != get_key("a.jsonl", PAIR_ROWS[:1])


def test_a_hub_data_set_is_downloaded_once(create_builder, monkeypatch):
    calls = []
    monkeypatch.setattr(readers, "load_dataset", lambda path, **options: calls.append((path, options)) or PAIR_ROWS)
    for _ in range(2):
        assert len(generate_rows(create_builder("acme/chats@v1", "datasets.mine.limit=1"))) == 1
    assert calls == [("acme/chats", {"streaming": True, "name": None, "split": "train", "revision": "v1"})]
    with pytest.raises(DataError, match="does not exist"):
        generate_rows(create_builder("acme/chats.jsonl"))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("datasets.mine=a.csv", "datasets.mine is in no mix"),
        ("sft.mix.mine=1", "must be set in `datasets`"),
        ("datasets.docs=a.csv sft.mix.docs=1", "docs is already the name of a source"),
        ("datasets.mine=a.csv sft.mix.mine=1 datasets.mine.colums.text=a", "Did you mean 'datasets.mine.columns.text'"),
        ("datasets.mine=a.csv sft.mix.mine=1 datasets.mine.encoding=ansi7", "a text encoding"),
    ],
)
def test_a_recipe_error_names_the_data_set(overrides, expected):
    with pytest.raises(RecipeError, match=expected):
        load_recipe("facts-laptop", overrides.split())
