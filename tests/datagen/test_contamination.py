import csv
import html
import io
import json
import textwrap
from collections import Counter

import pytest
import yaml
from support.projects import SHOP, write_files, write_jsonl_file

from studyhall.corpus.documents import load_corpus
from studyhall.datagen.contamination import ContaminationFilter, exclude_generated_exams
from studyhall.datagen.facts.questions import QuestionFormatter
from studyhall.datagen.splits import FactSplits
from studyhall.environments.conversation import Conversation
from studyhall.environments.exam_text import exclude_exam_documents
from studyhall.environments.task import Task
from studyhall.launch.context import load_run_context
from studyhall.launch.stages.data import DatasetBuilder
from studyhall.models.chat.messages import Message, ToolCall, create_assistant_message, create_user_message
from studyhall.recipes.data import AstDataConfig
from studyhall.recipes.loader import load_recipe

QUESTION = 'Which "région" does the night_shift job\nuse when A & B are both down?'
QUOTE = "the scheduler retries each failed job three times and then moves it to the archive queue"
EXAM = [
    Task(id="long", question=QUESTION, answer="okapi-7"),
    Task(id="short", question="Who signs releases?", answer="Mirela"),
    Task(id="quote", question=f'Which function is documented as "{QUOTE}"?', answer=f"retry_job, since {QUOTE}"),
    Task(id="cjk", question="夜间导出使用哪个代号？", answer="ibis-3"),
]


def format_csv(task):
    file = io.StringIO()
    csv.writer(file, delimiter=";").writerows([("question", "answer"), (task.question, task.answer)])
    return file.getvalue()


@pytest.mark.parametrize("task", EXAM, ids=lambda task: task.id)
@pytest.mark.parametrize(
    "format_copy",
    [
        format_csv,
        lambda task: json.dumps({"q": task.question, "a": task.answer}, indent=1),
        lambda task: yaml.safe_dump([task.question, task.answer], allow_unicode=True, width=20),
        lambda task: f"<dt>{html.escape(task.question)}</dt>\n<dd>{task.answer}</dd>",
        lambda task: textwrap.indent(textwrap.fill(task.question.replace("_", "\\_"), 25), "> ") + f"\n\n{task.answer}",
    ],
)
def test_exam_copy_is_excluded_in_any_format(tmp_path, task, format_copy):
    files = {"copy.txt": format_copy(task), "guide.md": f"In short, {QUOTE}. Ask Mirela about okapi-7."}
    rows = [{"id": path, "text": text} for path, text in files.items()]
    for source in (write_files(tmp_path / "directory", files), write_jsonl_file(tmp_path / "documents.jsonl", rows)):
        corpus = exclude_exam_documents(load_corpus(source), None, EXAM)
        assert corpus.skipped == {"copy.txt": "copy of the exam"}
        assert corpus.documents["guide.md"].text == files["guide.md"]


def test_a_question_inside_a_longer_file_is_blanked_and_the_line_numbers_are_kept(tmp_path):
    filler, question = "Unrelated text.\n" * 40, " ".join(QUESTION.upper().split())
    files = {"faq.md": f"{filler}## {question}\nIt uses okapi-7.\nEnd\n", "job.py": f'# {question}\nAREA = "okapi-7"\n'}
    corpus = exclude_exam_documents(load_corpus(write_files(tmp_path, files)), None, EXAM)
    assert corpus.documents["faq.md"].text == f"{filler}\n\nEnd\n"
    assert corpus.documents["job.py"].text == '\nAREA = "okapi-7"\n'
    assert corpus.redacted_paths == ("faq.md", "job.py")


def test_a_short_phrase_is_exam_text_only_as_a_question_or_before_its_answer(tmp_path):
    exam = [*EXAM, Task(id="phrase", question="default retry limit", answer="3")]
    files = {
        "a.csv": "Mirela,Who signs releases?",
        "b.csv": "default retry limit,3",
        "c.md": "Set the default retry limit.",
    }
    assert list(exclude_exam_documents(load_corpus(write_files(tmp_path, files)), None, exam).documents) == ["c.md"]


def test_generated_exam_copy_is_excluded(index, tmp_path):
    copy = "".join(map(format_csv, QuestionFormatter(FactSplits(index, AstDataConfig(), 3, len)).build_exam()))
    corpus = exclude_generated_exams(load_corpus(write_files(tmp_path, SHOP | {"questions.csv": copy})))
    assert corpus.skipped == {"questions.csv": "copy of the exam"}


def build_rows(text):
    """Return one row for each field through which `text` can reach a model."""
    call = Message(role="assistant", content="", calls=[ToolCall(name="grep", arguments={"pattern": text})])
    return [
        {"path": "a.md", "text": text},
        Task(id="", question=text, answer="x"),
        Task(id="", question="x", answer=text),
        Task(id="", question="x", answer="x", reasoning=text),
        *(
            Conversation(messages=[create_user_message("x"), message])
            for message in (
                create_user_message(text),
                create_assistant_message(text),
                create_assistant_message("x", text),
                call,
                Message(role="tool", content=text),
            )
        ),
        Conversation(messages=[create_user_message("x")], teacher_sees=[Message(role="system", content=text)]),
    ]


@pytest.mark.parametrize(
    ("text", "reason"), [(f"Hi. {QUESTION}", "overlaps the exam"), ("see tax_for()", "names a kept-out symbol")]
)
def test_every_field_of_every_row_type_is_checked(text, reason):
    rows = build_rows(text)
    filter_counts = Counter(kept=len(rows) + 1)
    contamination = ContaminationFilter(EXAM, lambda text: "tax_for" in text)
    assert list(contamination.filter_rows(rows, filter_counts)) == []
    assert filter_counts == {"kept": 1, reason: len(rows)}


def test_text_quoted_by_gold_answer_is_kept_unless_model_generated():
    contamination = ContaminationFilter(EXAM, lambda text: "grep" in text)
    is_kept = [contamination.get_rejection_reason(row) is None for row in build_rows(QUOTE)]
    assert is_kept == [True, False, False, False, False, False, False, False, True, True]


def test_general_prompts_pass_the_filter(tiny, project, tmp_path):
    prompts = [{"prompt": f"{prefix} {index}"} for index in range(10) for prefix in ("Count to", QUESTION)]
    overrides = [
        f"model={tiny['llama']}",
        f"eval.exam={write_jsonl_file(tmp_path / 'exam.jsonl', [{'question': QUESTION, 'answer': 'okapi-7'}])}",
        f"datasets.tulu3={write_jsonl_file(tmp_path / 'prompts.jsonl', prompts)}",
    ]
    dataset_builder = DatasetBuilder(load_run_context(project, load_recipe("sft-opd", overrides), tmp_path / "run"))
    dataset_builder.build_source(dataset_builder.sources["prompts-tulu3"], may_be_empty=False)
    assert {row["messages"][0]["content"][:8] for row in dataset_builder.read_rows("prompts-tulu3")} == {"Count to"}
