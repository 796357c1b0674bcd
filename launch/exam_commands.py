"""`studyhall exam build` and `studyhall exam check`."""

from collections.abc import Sequence
from pathlib import Path

from ..core.console import log_info
from ..core.errors import ConfigError, DataError
from ..core.hardware import Hardware
from ..core.io import read_text, write_jsonl
from ..corpus.documents import load_corpus
from ..datagen.tasks.references import MIN_REFERENCES, build_reference_exam
from ..datagen.tasks.rubric import RubricWriter
from ..environments.exam_text import exclude_exam_documents
from ..environments.task import Task
from ..eval.exams import check_exam_matches_corpus, find_exam_problems, load_exam
from .context import RunContext, choose_recipe, load_run_context
from .preflight import check_endpoints
from .stages.teacher_cache import create_teacher_client


def build_exam(
    corpus: str | Path,
    overrides: Sequence[str] = (),
    *,
    out: str | Path = "exam.jsonl",
    recipe: str | Path | None = None,
    topics: int = 6,
    seed_questions: str | Path | None = None,
    hardware: Hardware | None = None,
) -> list[Task]:
    """Generate an exam for `corpus`, write it to `out` and return its tasks.

    The recipe's teacher writes the questions. Its judge, or else the teacher, verifies the gold answers.
    A corpus of papers needs no model: the exam asks for the references of the newest `eval.questions` papers.
    """
    if Path(out).exists():
        raise ConfigError(f"{out} already exists and was not modified. Set --out to another file.")
    run_context = load_run_context(corpus, choose_recipe(recipe, [*overrides, "eval.exam=null"]), hardware=hardware)
    exam = (
        _build_reference_exam(run_context)
        if run_context.corpus.is_literature
        else _build_rubric_exam(run_context, topics, seed_questions)
    )
    write_jsonl(Path(out), (task.model_dump(exclude_defaults=True) for task in exam))
    return exam


def _build_reference_exam(run_context: RunContext) -> list[Task]:
    if exam := build_reference_exam(run_context.corpus, run_context.recipe.eval.questions):
        return exam
    raise DataError(
        f"No paper has {MIN_REFERENCES} `references` to earlier papers of this corpus, so none can be a target."
    )


def _build_rubric_exam(run_context: RunContext, topics: int, seed_questions: str | Path | None) -> list[Task]:
    from ..datagen.tasks.rubric_exam import ExamBuilder

    teacher_config = run_context.recipe.teacher
    if teacher_config is None:
        raise ConfigError("An exam needs a model to write it. Set teacher.model, and teacher.url for an endpoint.")
    seeds = read_text(Path(seed_questions)).splitlines() if seed_questions else []
    check_endpoints([teacher_config, run_context.grader])
    writer = RubricWriter(
        run_context.index,
        create_teacher_client(run_context.client_factory, teacher_config),
        run_context.create_judge(),
        teacher_config.model,
    )
    exam = ExamBuilder(writer, run_context.recipe.data.teacher.context_chars).build_exam(topics, seeds)
    log_info("candidates: " + ", ".join(f"{count} {reason}" for reason, count in writer.filter_counts.most_common()))
    return exam


def check_exam(exam: str | Path, corpus: str | Path | None = None) -> list[Task]:
    """Return the tasks of `exam`. Raise DataError if it is invalid or, with `corpus`, doesn't match that corpus."""
    tasks = load_exam(exam)
    loaded_corpus = exclude_exam_documents(load_corpus(corpus), exam, tasks) if corpus else None
    if loaded_corpus:
        check_exam_matches_corpus(tasks, loaded_corpus)
    if problems := list(find_exam_problems(tasks, loaded_corpus)):
        raise DataError("\n".join([f"{exam} has {len(problems)} problems:", *problems]))
    return tasks
