"""Retrieval tasks on a corpus of papers."""

from collections.abc import Iterator

from ...core.hashing import compute_hash
from ...corpus.documents import Corpus, Document
from ...environments.task import Task

MIN_REFERENCES = 3
MAX_TOPIC_CHARS = 2000
QUERY_WORD_COUNT = 24
REVIEWED_PAPER_COUNT = 2


def build_reference_task(corpus: Corpus, paper: Document, excluded_ids: frozenset[str] = frozenset()) -> Task | None:
    """Return the task of finding the references of `paper` from its title and abstract, or None if it has too few.

    Papers in `excluded_ids` do not count as references.
    """
    available_ids = [
        paper_id
        for paper_id in dict.fromkeys(paper.references)
        if paper_id in corpus.documents and paper_id not in excluded_ids
    ]
    cited_ids = [paper_id for paper_id in available_ids if not corpus.documents[paper_id].is_published_after(paper)]
    if len(cited_ids) < MIN_REFERENCES:
        return None
    return _build_task(
        paper.text[: paper.summary_chars or None][:MAX_TOPIC_CHARS].strip(), cited_ids, "references", paper.path
    )


def build_reference_exam(corpus: Corpus, max_task_count: int) -> list[Task]:
    """Return reference tasks for the newest papers, which leaves the most papers for training."""
    papers = sorted(corpus.documents.values(), key=lambda paper: (-(paper.year or 0), compute_hash(paper.path)))
    targets: list[Document] = []
    for paper in papers:
        if len(targets) < min(max_task_count, max(1, len(papers) // 4)) and build_reference_task(corpus, paper):
            targets.append(paper)
    held_out_ids = frozenset(paper.path for paper in targets)
    return list(filter(None, (build_reference_task(corpus, paper, held_out_ids) for paper in targets)))


def build_paper_tasks(corpus: Corpus) -> Iterator[Task]:
    """Yield a reference task for each paper that has one, and otherwise the task of finding the paper by its title."""
    for paper in sorted(corpus.documents.values(), key=lambda paper: compute_hash(paper.path)):
        if task := build_reference_task(corpus, paper) or (
            paper.title and _build_task(paper.title, [paper.path], "title")
        ):
            yield task


def _build_task(question: str, relevant_ids: list[str], kind: str, target: str = "") -> Task:
    return Task(
        id=f"{kind}-{compute_hash(question, target)}",
        question=question,
        answer="",
        kind=kind,
        relevant=relevant_ids,
        target=target,
    )
