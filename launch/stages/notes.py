"""The stage that generates an arm's notes and freezes them with a hash."""

from pathlib import Path
from typing import TypedDict

from ...core.errors import DataError
from ...core.hashing import compute_hash
from ...core.io import read_json_as, write_json, write_jsonl, write_text
from ...core.manifest import Compute, NotesSummary
from ...core.stage_cache import GENERATOR_VERSIONS
from ...datagen.notes import NotesGenerator, build_repo_map
from ...datagen.templates import PROMPTS
from ...environments.templates import read_harness_templates
from ...environments.tools.registry import get_toolset_inputs
from ..context import RunContext


class FrozenNotes(TypedDict):
    text: str
    hash: str
    problem: str | None
    """The reason why the notes are unusable, if any."""
    flops: float | None


def get_notes_inputs(run_context: RunContext, kind: str) -> object:
    eval_config, prompts = (
        run_context.recipe.eval,
        (PROMPTS.read_templates(f"{kind}*"), read_harness_templates()),
    )
    sizes = eval_config.notes_steps, eval_config.notes_tokens
    harness = (
        GENERATOR_VERSIONS["notes"],
        GENERATOR_VERSIONS["episodes"],
        prompts,
        get_toolset_inputs(run_context.toolset),
    )
    return (
        kind,
        run_context.corpus.hash,
        run_context.policy.identity,
        run_context.recipe.seed,
        sizes,
        harness,
    )


def build_notes(run_context: RunContext, kind: str) -> FrozenNotes:
    """Return the notes of `kind`, and generate them first unless they are cached."""
    recipe, policy, inputs = run_context.recipe, run_context.policy, get_notes_inputs(run_context, kind)
    eval_config = recipe.eval

    def write_stage(output_directory: Path) -> None:
        client = run_context.client_factory.create_policy_client(
            max_tokens=max(recipe.harness.sampling.max_tokens, eval_config.notes_tokens)
        )
        generator = NotesGenerator(
            run_context.client_factory.create_cached_client(client, inputs),
            policy.get_renderer(),
            run_context.toolset,
            eval_config.notes_tokens,
            recipe.seed,
        )
        if kind == "repo-map":
            notes = build_repo_map(run_context.index, policy.get_renderer(), eval_config.notes_tokens)
        else:
            notes = (
                generator.write_cheatsheet(eval_config.notes_steps)
                if kind == "cheatsheet"
                else generator.write_study_guide()
            )
        write_text(output_directory / "notes.md", notes.text)
        write_jsonl(output_directory / "episodes.jsonl", notes.episodes)
        summary = NotesSummary(
            hash=compute_hash(notes.text), problem=notes.rejection_reason, flops=policy.compute_flops(notes.tokens)
        )
        write_json(output_directory / "summary.json", summary)

    path = run_context.directory.stages.run_stage(kind, inputs, write_stage, kind="notes")
    summary, text = read_json_as(path / "summary.json", NotesSummary), (path / "notes.md").read_bytes().decode()
    if compute_hash(text) != summary.hash:
        raise DataError(f"{path / 'notes.md'} was changed after it was frozen. Delete its directory to regenerate it.")
    run_context.directory.publish_output(path / "notes.md", f"notes/{kind}.md")
    with run_context.directory.edit_manifest() as manifest:
        manifest.study_compute[kind] = Compute(flops=summary.flops)
    return FrozenNotes(text=text, hash=summary.hash, problem=summary.rejection_reason, flops=summary.flops)
