"""Commands on a finished run directory: ask, export and report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..agent.loop import Episode, StepBudget, build_initial_messages, run_episode
from ..core.concurrency import run_coroutine
from ..core.console import log_info
from ..core.errors import ConfigError, ContextLengthError, ModelError
from ..core.hardware import Hardware
from ..core.io import read_jsonl, write_json
from ..core.run_directory import MARKER_FILE_NAME, RunDirectory, lock_output_directory
from ..corpus.symbols.index import SymbolIndex
from ..environments.exam_text import exclude_exam_documents
from ..environments.task import Task
from ..inference.clients.factory import ChatClientFactory
from ..inference.engine_manager import EngineManager, EngineRequirements
from ..inference.policy_model import PolicyModel
from ..models.chat.messages import Message, create_user_message
from ..models.lora.adapter import compute_adapter_hash, find_adapter
from ..models.pretrained import PretrainedModelRef
from ..recipes.schema import Recipe
from .bare_adapter import get_base_model_name, is_bare_adapter, load_adapter_recipe, resolve_run_or_adapter
from .context import DEFAULT_RUNS_DIRECTORY, RunContext, load_run_context
from .pipeline import get_distinct_names
from .stored_recipe import load_stored_recipe


def ask(
    run: str | Path,
    question: str,
    budget: str | None = None,
    corpus: str | Path | None = None,
    hardware: Hardware | None = None,
    *,
    base: bool = False,
    overrides: Sequence[str] = (),
) -> Episode:
    """Run one episode on `question` with the adapter of `run`, or without it if `base` is set.

    `budget` defaults to the run's largest non-forced budget, and `corpus` to the origin of the training corpus.
    If `run` is a PEFT adapter, the default recipe applies, and there are no tools unless `corpus` is given.
    """
    if not question.strip():
        raise ConfigError("The question is empty.")
    path = resolve_run_or_adapter(run)
    if budget:
        overrides = [*overrides, f"eval.budgets=[{budget}]", "eval.budget_weights=null"]
    if not is_bare_adapter(path):
        episode = _run_with_tools(
            _open_finished_run(RunDirectory(path), corpus, overrides, hardware), path, question, base
        )
    elif corpus:
        run_context = load_run_context(corpus, load_adapter_recipe(path, overrides), path, hardware)
        episode = _run_with_tools(run_context, path, question, base)
    elif budget in (None, "direct"):
        episode = _run_without_tools(load_adapter_recipe(path, overrides), hardware or Hardware(), path, question, base)
    else:
        raise ConfigError(f"--budget={budget} needs tools, and {run} is an adapter with no corpus. Set --corpus.")
    if not episode.answer:
        raise ModelError(
            "The question doesn't fit the model's context." if episode.overflowed else "The model gave no answer."
        )
    return episode


def _open_finished_run(
    run_directory: RunDirectory, corpus: str | Path | None, overrides: Sequence[str], hardware: Hardware | None
) -> RunContext:
    """Return the context of `run_directory`, whose tools read the corpus without the exam."""
    # The exam file may no longer exist, and answering a question does not need it.
    recipe = load_stored_recipe(run_directory, ["eval.exam=null", "restudy.of=null", *overrides])
    corpus_entry = run_directory.read_manifest().get_corpus()
    run_context = load_run_context(corpus or corpus_entry.origin, recipe, run_directory.path, hardware)
    exam = load_stored_recipe(run_directory).eval.exam
    tasks = (
        map(Task.model_validate, read_jsonl(run_directory.path / "exam.jsonl"))
        if exam and (run_directory.path / "exam.jsonl").exists()
        else ()
    )
    applicable_tasks = [task for task in tasks if not task.target or task.target in run_context.corpus.documents]
    tool_corpus = exclude_exam_documents(run_context.corpus, exam, applicable_tasks)
    run_context = replace(run_context, index=SymbolIndex(replace(tool_corpus, name=corpus_entry.name)))
    if run_context.corpus.hash != corpus_entry.hash:
        log_info("The corpus differs from the one that the adapter was trained on. Tools read the current version.")
    return run_context


def _run_with_tools(run_context: RunContext, adapter_path: Path, question: str, base: bool) -> Episode:
    recipe = run_context.recipe
    step_budget = max(
        map(StepBudget.from_name, recipe.eval.budgets), key=lambda budget: (not budget.forced, budget.steps)
    )
    adapter = None if base else find_adapter(adapter_path, run_context.policy.base)
    client = run_context.client_factory.create_policy_client(adapter)
    messages = build_initial_messages(run_context.corpus.name, question, system_prompt=recipe.harness.system_prompt)
    return run_coroutine(run_episode(client, messages, run_context.toolset, step_budget, recipe.seed))


def _run_without_tools(recipe: Recipe, hardware: Hardware, adapter_path: Path, question: str, base: bool) -> Episode:
    policy = PolicyModel(recipe.model, recipe.harness)
    client_factory = ChatClientFactory(EngineManager(policy, hardware, EngineRequirements(recipe.lora.rank)))
    client = client_factory.create_policy_client(None if base else find_adapter(adapter_path, policy.base))
    episode = Episode(messages=[create_user_message(question)])
    if system_prompt := recipe.harness.system_prompt:
        episode.messages.insert(0, Message(role="system", content=system_prompt))
    try:
        episode.record_reply(run_coroutine(client.generate_reply(episode.messages, (), recipe.seed)))
        episode.answer = episode.messages[-1].content
    except ContextLengthError:
        episode.overflowed = True
    return episode


def export(
    run: str | Path, merged: bool = False, out: str | Path | None = None, *, model: str | None = None
) -> tuple[Path, str]:
    """Export the adapter of `run`, and return the output directory and the command that serves it.

    `run` is a run directory or a PEFT adapter. `model` replaces the base model that it records.
    """
    from ..inference.export import export_adapter, export_merged

    path = resolve_run_or_adapter(run)
    if model or is_bare_adapter(path):
        base_model = PretrainedModelRef.resolve_name(model or get_base_model_name(path, "--model "))
    else:
        model_entry = RunDirectory(path).read_manifest().model
        if model_entry is None or model_entry.name is None:
            raise ConfigError(f"{run} evaluated hosted models only, so it has no adapter to export.")
        base_model = PretrainedModelRef.resolve_name(model_entry.name, model_entry.revision)
    adapter = find_adapter(path, base_model)
    output_directory = Path(out or path / "export" / ("merged" if merged else "vllm")).expanduser().resolve()
    marker_file = output_directory / f".studyhall-{'merged' if merged else 'vllm'}-{compute_adapter_hash(adapter)}"
    if (
        output_directory.exists()
        and (not output_directory.is_dir() or any(output_directory.iterdir()))
        and not marker_file.exists()
    ):
        raise ConfigError(f"{output_directory} contains other files. Set --out to a new or empty directory.")
    command = (export_merged if merged else export_adapter)(adapter, base_model, output_directory)
    marker_file.touch()
    return output_directory, command


def report(runs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """Regenerate the report from stored episodes. Multiple `runs` must share their exam, harness and judge."""
    from ..eval.report.html import EvaluationArtifacts, combine_artifacts, write_report

    run_directories = [RunDirectory.open_existing(run) for run in runs]
    names = get_distinct_names([run_directory.path.resolve() for run_directory in run_directories])
    artifacts = {
        name: EvaluationArtifacts.load_from_directory(run_directory.path)
        for name, run_directory in zip(names, run_directories, strict=True)
    }
    output_directory = Path(
        out or (run_directories[0].path if len(run_directories) == 1 else DEFAULT_RUNS_DIRECTORY / "comparison")
    )
    if RunDirectory(output_directory).has_manifest() and (
        len(run_directories) > 1 or not output_directory.samefile(run_directories[0].path)
    ):
        raise ConfigError(
            f"{output_directory} is a run directory with its own results. Set --out to another directory."
        )
    combined = (
        combine_artifacts(artifacts, load_stored_recipe(run_directories[0]).eval)
        if len(run_directories) > 1
        else artifacts[names[0]]
    )
    if out is None and len(run_directories) == 1:
        # The directory was named as a run and its results have loaded, so a marker lost in a copy is restored.
        (output_directory / MARKER_FILE_NAME).touch()
    with lock_output_directory(output_directory):
        write_json(output_directory / "results.json", combined.results)
        return write_report(combined, output_directory)
