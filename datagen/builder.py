"""Generates the records of any source, applies the contamination filter, and stores them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ..core.console import log_info
from ..core.errors import DataError
from ..core.io import write_json, write_jsonl
from ..core.manifest import Compute, SourceSummary
from ..corpus.documents import Corpus
from ..environments.conversation import Conversation
from ..environments.task import Task
from .contamination import ContaminationFilter
from .source import DataSource, GenerationStats, Record


def generate_filtered_records(
    source: DataSource, contamination_filter: ContaminationFilter, stats: GenerationStats
) -> Iterator[Record]:
    """Return the uncontaminated records of `source`. This is the only caller of `generate_records`."""
    return contamination_filter.filter_rows(source.generate_records(stats), stats.filter_counts, source.quotes_corpus)


def write_source_stage(
    source: DataSource,
    contamination_filter: ContaminationFilter,
    corpus: Corpus,
    may_be_empty: bool,
    output_directory: Path,
) -> None:
    """Write `rows.jsonl` and `summary.json`. Raise DataError if there is no row, unless `may_be_empty` is set."""
    stats, row_file = GenerationStats(), output_directory / "rows.jsonl"
    write_jsonl(row_file, generate_filtered_records(source, contamination_filter, stats))
    filter_counts = stats.filter_counts
    if not row_file.stat().st_size and not may_be_empty:
        reasons = "".join(f" {count} {reason}." for reason, count in filter_counts.items())
        hint = " For papers, use the `literature` recipe." if corpus.is_literature else ""
        raise DataError(
            f"The source '{source.name}' produced no data for this corpus.{reasons} Set its share to 0.{hint}"
        )
    stage_summary = SourceSummary.model_validate({"yield": filter_counts, "compute": Compute(flops=stats.flops)})
    write_json(output_directory / "summary.json", stage_summary)
    summary = ", ".join(f"{count} {reason}" for reason, count in filter_counts.most_common())
    log_info(f"{source.name}: {summary or 'done'}")


def iter_conversations(
    source: DataSource, records: Iterable[Record], corpus_name: str, system_prompt: str | None
) -> Iterator[Conversation]:
    """Convert `records` of `source` to conversations. A task becomes a closed-book pair."""
    if source.record_type is Task:
        return (
            Conversation.from_closed_book_task(corpus_name, Task.model_validate(record), system_prompt)
            for record in records
        )
    return map(Conversation.model_validate, records)
