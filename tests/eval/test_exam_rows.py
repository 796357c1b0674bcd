import pytest
from support.projects import get_shared_path, write_files, write_jsonl_file

from studyhall.core.errors import DataError
from studyhall.corpus.documents import load_corpus
from studyhall.eval.citation_proxy import convert_to_citation_tasks
from studyhall.eval.exams import describe_grading, load_exam
from studyhall.launch.exam_commands import check_exam

ISSUE = {
    "instance_id": "shop-1",
    "problem_statement": "Totals are not rounded",
    "patch": "--- a/money.py\n+++ b/money.py\n@@ -1 +1 @@\n-old_line\n+new_line\n",
    "created_at": "2021-01-04T17:44:23Z",
    "hints_text": "See money.py",
}
PROBLEM = {"task_id": 0, "prompt": "def helper(): ...\ndef double(x):\n    ", "test": "assert double(1) == 2"}
CHECK_FUNCTION = "def check(candidate):\n    assert candidate(1) == 2"
HOW_TO = {"question": "How do I round a price?", "answer": ["round_cents", "money.round_cents"]}


@pytest.fixture
def load_rows(tmp_path):
    return lambda *rows: load_exam(write_jsonl_file(tmp_path / "exam.jsonl", rows))


def test_swe_bench_row_has_only_the_issue_as_its_question(load_rows):
    (task,) = load_rows(ISSUE)
    assert (task.id, task.kind, task.question) == ("shop-1", "localization", "Totals are not rounded")
    assert (task.files, task.created_at) == (["money.py"], "2021-01-04T17:44:23+00:00")
    assert "new_line" not in task.model_dump_json()


@pytest.mark.parametrize(
    ("fields", "expected_entry_point"),
    [({}, ""), ({"test": CHECK_FUNCTION}, "double"), ({"test": CHECK_FUNCTION, "entry_point": "helper"}, "helper")],
)
def test_human_eval_row_keeps_its_prompt_and_finds_its_entry_point(load_rows, fields, expected_entry_point):
    (task,) = load_rows(PROBLEM | fields)
    assert (task.id, task.kind, task.entry_point) == ("0", "usage", expected_entry_point)
    assert task.question == task.code_prefix == PROBLEM["prompt"]
    assert task.tests == (PROBLEM | fields)["test"]


@pytest.mark.parametrize(
    ("rows", "expected_matches"),
    [
        ([HOW_TO, {"question": "Which class holds items?", "answer": ["Cart"]}], ["mention", "mention"]),
        ([HOW_TO, {"question": "Which class holds items?", "answer": "Cart"}], ["any", "any"]),
        ([{"question": "Which class holds items?", "answer": ["Cart", "cart.Cart"]}], ["any"]),
        ([HOW_TO | {"answer": ["half up", "up"]}], ["any"]),
        ([HOW_TO | {"match": "any"}], ["any"]),
        ([HOW_TO | {"kind": "how-to", "answer": "--round"}, HOW_TO], ["mention", "any"]),
    ],
)
def test_how_to_rows_are_distinguished_from_short_answers(load_rows, rows, expected_matches):
    exam = load_rows(*rows)
    assert [task.match for task in exam] == expected_matches
    assert [task.kind == "how-to" for task in exam] == [match == "mention" for match in expected_matches]


def test_extra_columns_of_a_short_answer_row_select_no_other_scorer(load_rows):
    row = {"question": "How many?", "answer": 3}
    assert load_rows(row | {"files": ["cart.py"], "tests": "test_cart.py"}) == load_rows(row)


def test_stored_tasks_of_every_format_load_unchanged(load_rows):
    exam = load_rows(ISSUE, PROBLEM, HOW_TO | {"match": "mention"})
    assert load_rows(*(task.model_dump() for task in exam)) == exam
    assert [line.partition(",")[0] for line in describe_grading(exam)] == ["How-to", "Localization", "Code"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ISSUE | {"patch": "See the pull request."}, "`patch` names no file"),
        (ISSUE | {"patch": None}, "patch: .*valid string"),
        (ISSUE | {"problem_statement": " "}, "problem_statement: it is empty"),
        (ISSUE | {"created_at": "last week"}, "created_at: .*valid date"),
        ({"problem_statement": "It fails"}, "the field 'patch' is missing"),
        ({"prompt": "def f():"}, "the field 'test' is missing"),
        (PROBLEM | {"test": "assert ("}, "`test` is not valid Python"),
        (PROBLEM | {"entry_point": "f); g("}, "entry_point: "),
        ({"prompt": "Write a function.", "test": CHECK_FUNCTION}, ".*Set `entry_point`"),
        (HOW_TO | {"answer": []}, "the answer is empty"),
        (HOW_TO | {"match": "citation"}, "match=citation needs `files`"),
        ({"question": "Why?", "gold_answer": "x", "rubric": ["claim"]}, "rubric.0: "),
    ],
)
def test_invalid_row_error_names_the_line_and_the_field(load_rows, row, message):
    with pytest.raises(DataError, match=f"exam.jsonl, line 2: {message}"):
        load_rows({"id": "first", "question": "How many?", "answer": 1}, row)


def test_localization_exam_with_no_file_in_the_corpus_is_refused(project, tmp_path):
    other_issue = ISSUE | {"instance_id": "shop-2", "patch": ISSUE["patch"].replace("money", "src/money")}
    assert len(check_exam(write_jsonl_file(tmp_path / "exam.jsonl", [ISSUE, other_issue]), project)) == 2
    with pytest.raises(DataError, match=r"None of the exam's 1 files, such as 'src/money\.py'"):
        check_exam(write_jsonl_file(tmp_path / "exam.jsonl", [other_issue]), project)


@pytest.mark.parametrize(
    ("mention", "expected_files"),
    [
        ("`./lib/app.py:12`", ["lib/app.py"]),
        ("repository/lib/core/app.py", ["lib/core/app.py"]),
        ("core/app.py and cli.py", ["lib/core/app.py", "lib/cli.py"]),
        ("app.py", []),
        ("mycli.py", []),
        ("other/cli.py", []),
    ],
)
def test_citation_files_are_the_unambiguous_paths_of_the_reference(load_rows, tmp_path, mention, expected_files):
    paths = ("lib/app.py", "lib/core/app.py", "lib/cli.py")
    corpus = load_corpus(write_files(tmp_path / "corpus", dict.fromkeys(paths, "x = 1\n")))
    exam = load_rows({"question": "Why?", "answer": f"The reason is the code in {mention}."})
    (task,) = convert_to_citation_tasks(exam, corpus)
    assert (task.files, bool(task.rubric)) == (expected_files, not expected_files)


@pytest.mark.parametrize(
    ("name", "kind", "count"),
    [
        ("swe-bench-verified/django", "localization", 118),
        ("developer-questions/jinja", "how-to", 10),
        ("swe-qa/flask", "user", 48),
    ],
)
def test_public_exams_load(name, kind, count):
    assert [task.kind for task in check_exam(get_shared_path(f"{name}.jsonl"))] == [kind] * count
