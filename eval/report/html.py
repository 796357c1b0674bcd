"""Writes the report of one or more runs as a self-contained HTML page."""

import base64
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import jinja2

from ...core.errors import DataError
from ...core.io import JsonObject, read_jsonl, read_jsonl_as, write_atomically, write_json, write_jsonl, write_text
from ...environments.task import Task
from ...recipes.schema import EvalConfig
from ..results import summarize_episodes
from ..results_schema import RESULTS_FILE_NAME, ArmResults, Results, read_results
from ..runner import EpisodeRecord
from ..verdicts import list_caveats
from .plots import plot_frontier, plot_study_compute, plot_training

MAX_TRANSCRIPT_CHARS = 12_000_000
"""The limit for all transcripts together, so that the page loads quickly. episodes.jsonl has the full text."""


class Transcript(TypedDict):
    """One episode, as report.js reads it."""

    arm: str
    budget: str
    rollout: int
    outcome: str
    score: float | None
    passed: bool | None
    """None if the episode is not graded."""
    tokens: int
    parts: list[tuple[str, str]]
    """The role and the text of each message, reasoning block and tool call."""


@dataclass
class EvaluationArtifacts:
    results: Results
    exam: list[Task]
    records: list[EpisodeRecord]
    metrics: list[JsonObject]
    """The rows of metrics.jsonl."""

    def save_to_directory(self, directory: Path) -> None:
        write_jsonl(directory / "exam.jsonl", self.exam)
        write_jsonl(directory / "episodes.jsonl", self.records)
        write_json(directory / RESULTS_FILE_NAME, self.results)

    @classmethod
    def load_from_directory(cls, directory: Path) -> "EvaluationArtifacts":
        return cls(
            read_results(directory),
            list(read_jsonl_as(directory / "exam.jsonl", Task)),
            list(read_jsonl_as(directory / "episodes.jsonl", EpisodeRecord)),
            list(read_jsonl(directory / "metrics.jsonl")) if (directory / "metrics.jsonl").exists() else [],
        )


def combine_artifacts(runs: Mapping[str, EvaluationArtifacts], config: EvalConfig) -> EvaluationArtifacts:
    """Merge the arms of `runs`. An arm that several runs share, such as the base model, appears once."""
    first_name, first = next(iter(runs.items()))
    arms: dict[str, ArmResults] = {}
    records, metrics, retention = [], [], {}
    for run, artifacts in runs.items():
        results = artifacts.results
        differences = [key for key, value in results.keys if value != getattr(first.results.keys, key)]
        differences += [key for key, value in results.settings if value != getattr(first.results.settings, key)]
        if differences:
            raise DataError(f"{run} and {first_name} cannot be compared: they differ in {', '.join(differences)}.")
        for name, arm in results.arms.items():
            if all(arm.key != other.key for other in arms.values()):
                needs_run_prefix = name in arms or name.startswith("adapter")
                label = name if not needs_run_prefix else run if name == "adapter" else f"{run}/{name}"
                arms[label] = arm
                records += [
                    record.model_copy(update={"arm": label}) for record in artifacts.records if record.arm == name
                ]
        metrics += [row | {"stage": f"{run}/{row['stage']}"} for row in artifacts.metrics]
        retention |= {name if name == "base" else f"{run}/{name}": row for name, row in results.retention.items()}
    caveats = list(dict.fromkeys(caveat for artifacts in runs.values() for caveat in artifacts.results.caveats))
    summary = summarize_episodes(records, first.exam, arms, config)
    results = first.results.model_copy(update={**dict(summary), "retention": retention, "caveats": caveats})
    return EvaluationArtifacts(results, first.exam, records, metrics)


def write_report(artifacts: EvaluationArtifacts, directory: Path) -> Path:
    frontier = plot_frontier(artifacts.results)
    with write_atomically(directory / "frontier.png") as temporary_path:
        temporary_path.write_bytes(frontier)
    curves: dict[str, list[dict[str, float]]] = defaultdict(list)
    for row in filter(lambda row: "loss" in row, artifacts.metrics):
        curves[str(row["stage"])].append({key: value for key, value in row.items() if isinstance(value, int | float)})
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["png"] = lambda image: f"data:image/png;base64,{base64.b64encode(image).decode()}"
    environment.filters["number"] = lambda value, format_spec=".1f": (
        "n/a" if value is None else format(value, format_spec)
    )
    outcome_counts = sum((Counter(arm.outcomes) for arm in artifacts.results.arms.values()), Counter[str]())
    page = environment.get_template("report.html.jinja").render(
        results=artifacts.results,
        frontier=frontier,
        compute=plot_study_compute(artifacts.results),
        curves=[plot_training(stage, rows) for stage, rows in curves.items()],
        caveats=list_caveats(artifacts.results),
        outcomes=sorted(outcome_counts, key=lambda outcome: (outcome != "pass", -outcome_counts[outcome])),
        kind_counts=Counter(task.kind for task in artifacts.exam),
        exam=artifacts.exam,
        transcripts=_build_transcripts(artifacts.records, artifacts.results.settings.grading),
    )
    write_text(directory / "report.html", page)
    return directory / "report.html"


def _build_transcripts(records: Sequence[EpisodeRecord], grading: str) -> dict[str, list[Transcript]]:
    """Return the transcripts of `records` by task id, truncated to MAX_TRANSCRIPT_CHARS in total."""
    transcripts, chars_per_episode = defaultdict(list), MAX_TRANSCRIPT_CHARS // max(len(records), 1)
    for record in records:
        episode = record.episode
        parts = [
            (role, text)
            for message in episode.messages[2:]
            for role, text in (
                ("thinking", message.reasoning),
                (message.role, message.content),
                *(
                    ("call", f"{call.name}({', '.join(f'{key}={value!r}' for key, value in call.arguments.items())})")
                    for call in message.calls
                ),
            )
            if text
        ]
        # The last part is the answer, which gets half of `chars_per_episode`.
        char_limits = (
            [chars_per_episode // 2 // len(parts)] * (len(parts) - 1) + [chars_per_episode // 2] if parts else []
        )
        transcripts[record.task].append(
            Transcript(
                arm=record.arm,
                budget=record.budget,
                rollout=record.rollout,
                outcome=record.outcome,
                score=record.scores.get(grading),
                passed=record.outcome == "pass" if record.scores else None,
                tokens=episode.generated_tokens,
                parts=[
                    (role, text[:limit] + " […]" if len(text) > limit else text)
                    for (role, text), limit in zip(parts, char_limits, strict=True)
                ],
            )
        )
    return transcripts
