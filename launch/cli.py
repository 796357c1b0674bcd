"""The CLI. Each command calls one Python function, imported lazily to keep --help fast."""

import errno
import io
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from ..core.errors import Interrupted, StudyError
from ..core.hardware import Hardware
from ..core.urls import strip_url_credentials
from ..recipes.errors import RecipeError

_create_app = partial(
    Typer, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app = _create_app(help="Train a language model to be an expert on a codebase, and measure whether it worked.")
exam_app = _create_app(help="Write or check an exam.")
app.add_typer(exam_app, name="exam")

Corpus = Annotated[str, Argument(help="A directory, a git URL with an optional @commit, or a JSONL of documents.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Recipe overrides.")]
Recipe = Annotated[str | None, Option(help="A built-in recipe or a YAML file. Default: laptop; practice on a GPU.")]
OutputDirectory = Annotated[Path | None, Option(help="The output directory. Default: one under checkpoints/.")]
StageDirectory = Annotated[Path | None, Option(help="The stage cache directory, which runs can share.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan. Load no weights and write nothing.")]
RunPath = Annotated[Path, Argument(metavar="DIR", help="A run directory or a PEFT adapter.")]
EngineName = Annotated[str, Option(envvar="STUDYHALL_ENGINE", help="auto, transformers, vllm, or a vLLM server's URL.")]
Precision = Annotated[Literal["auto", "float32", "bfloat16"], Option(envvar="STUDYHALL_PRECISION")]
PackTokens = Annotated[int | None, Option(min=2, help="Tokens in one forward pass of training.")]
Checkpointing = Annotated[bool | None, Option(help="Recompute activations. Default: as needed to fit in memory.")]


def _register_pipeline_command(name: str, until: Literal["datagen", "train", "eval"], summary: str) -> None:
    @app.command(name, help=summary)
    def run_command(
        corpus: Corpus,
        overrides: Overrides = None,
        recipe: Recipe = None,
        out: OutputDirectory = None,
        dry_run: DryRun = False,
        engine: EngineName = "auto",
        precision: Precision = "auto",
        pack_tokens: PackTokens = None,
        checkpointing: Checkpointing = None,
        stages: StageDirectory = None,
        earlier: Annotated[
            Path | None, Option("--from", help="A run on an earlier version. Study only what changed.")
        ] = None,
    ) -> None:
        from ..core.console import log_info
        from .pipeline import run
        from .tables import print_results

        hardware = Hardware(engine, precision, pack_tokens, checkpointing)
        run_directory = run(
            corpus,
            overrides or (),
            recipe=recipe,
            out=out,
            until=until,
            dry_run=dry_run,
            hardware=hardware,
            stages=stages,
            earlier=earlier,
        )
        if not dry_run and until == "eval":
            print_results(run_directory)
        elif not dry_run:
            log_info(f"Done: {run_directory / ('data' if until == 'datagen' else 'adapter')}")


_register_pipeline_command("run", "eval", "Generate training data, train, evaluate and write the report.")
_register_pipeline_command("datagen", "datagen", "Generate the training data only.")
_register_pipeline_command("train", "train", "Generate training data and train.")


@app.command("eval")
def evaluate(
    corpus: Corpus,
    overrides: Overrides = None,
    adapter: Annotated[list[Path] | None, Option(help="An adapter or run directory. May be repeated.")] = None,
    recipe: Recipe = None,
    out: OutputDirectory = None,
    dry_run: DryRun = False,
    engine: EngineName = "auto",
    precision: Precision = "auto",
    stages: StageDirectory = None,
) -> None:
    """Evaluate the base model and any adapters, without training."""
    from .pipeline import evaluate
    from .tables import print_results

    run_directory = evaluate(
        corpus,
        overrides or (),
        adapters=adapter or (),
        recipe=recipe,
        out=out,
        dry_run=dry_run,
        hardware=Hardware(engine, precision),
        stages=stages,
    )
    if not dry_run:
        print_results(run_directory)


@app.command()
def sweep(
    corpus: Corpus,
    grid: Annotated[list[str], Argument(metavar="KEY=A,B...", help="Pair keys as lora.rank:lora.alpha=16:32,64:128.")],
    recipe: Recipe = None,
    out: OutputDirectory = None,
    cell: Annotated[int | None, Option(help="Run only the cell with this index, as in a Slurm array.")] = None,
    dry_run: DryRun = False,
    engine: EngineName = "auto",
    precision: Precision = "auto",
    pack_tokens: PackTokens = None,
    checkpointing: Checkpointing = None,
) -> None:
    """Run a recipe for every combination of values."""
    from .sweeps import sweep
    from .tables import print_sweep

    hardware = Hardware(engine, precision, pack_tokens, checkpointing)
    if rows := sweep(corpus, grid, recipe=recipe, out=out, cell=cell, dry_run=dry_run, hardware=hardware):
        print_sweep(rows)


@app.command()
def report(
    runs: Annotated[list[Path], Argument(metavar="DIR...", help="Run directories.")], out: OutputDirectory = None
) -> None:
    """Write the report for one run, or compare several."""
    from .finished_runs import report
    from .tables import print_results

    print_results(report(runs, out).parent)


@app.command()
def ask(
    run: RunPath,
    question: str,
    overrides: Overrides = None,
    base: Annotated[bool, Option("--base", help="Answer without the adapter.")] = False,
    budget: Annotated[str | None, Option(help="direct, kN or kN-forced.")] = None,
    corpus: Annotated[str | None, Option(help="The corpus, if it has moved or DIR is an adapter.")] = None,
    engine: EngineName = "auto",
    precision: Precision = "auto",
) -> None:
    """Answer a question with a run's adapter and the tools."""
    from ..core.console import log_info
    from .finished_runs import ask

    episode = ask(run, question, budget, corpus, Hardware(engine, precision), base=base, overrides=overrides or ())
    for call in (call for message in episode.messages for call in message.calls):
        log_info(f"> {call.name} {call.arguments}")
    print(episode.answer)


@app.command()
def export(
    run: RunPath,
    merged: Annotated[bool, Option("--merged", help="Write merged weights, not an adapter.")] = False,
    out: Annotated[Path | None, Option(help="Default: under DIR/export.")] = None,
    model: Annotated[str | None, Option(help="The base model, if DIR records none or it has moved.")] = None,
) -> None:
    """Export a run's adapter in the format that vLLM loads."""
    from .finished_runs import export

    print("Wrote {}. Serve it with:\n{}".format(*export(run, merged, out, model=model)))


@exam_app.command()
def build(
    corpus: Corpus,
    overrides: Overrides = None,
    out: Annotated[Path, Option(help="The file to write.")] = Path("exam.jsonl"),
    recipe: Recipe = None,
    topics: Annotated[int, Option(min=1, help="Each gives up to five questions.")] = 6,
    seed_questions: Annotated[Path | None, Option(help="Real users' questions, one on a line.")] = None,
) -> None:
    """Have the teacher write a rubric exam for a repository, or make one from papers' references."""
    from .exam_commands import build_exam

    tasks = build_exam(corpus, overrides or (), out=out, recipe=recipe, topics=topics, seed_questions=seed_questions)
    authorship = "model-written " if tasks[0].written_by else ""
    print(f"Wrote {len(tasks)} {authorship}questions to {out}.")


@exam_app.command()
def check(
    file: str, corpus: Annotated[str | None, Argument(help="Also verify evidence and APIs against this.")] = None
) -> None:
    """Validate an exam."""
    from ..eval.exams import describe_grading
    from .exam_commands import check_exam

    tasks = check_exam(file, corpus)
    spans = f" and {sum(len(task.evidence) for task in tasks)} evidence spans" if corpus else ""
    print(f"{len(tasks)} questions{spans} are valid.", *describe_grading(tasks), sep="\n")


def _format_os_error(error: OSError) -> str:
    hint = {
        errno.ENOSPC: " Free disk space, then rerun the command to resume.",
        errno.EDQUOT: " Free disk space, then rerun the command to resume.",
        errno.EROFS: " --out, STUDYHALL_CACHE and HF_HOME choose where studyhall writes.",
    }.get(error.errno or 0, "")
    return f"{f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.{hint}"


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="studyhall")
    except OSError as error:
        sys.exit(f"Error: {strip_url_credentials(_format_os_error(error))}")
    except (StudyError, RecipeError) as error:
        if isinstance(error, Interrupted):
            print(f"{error} Rerun the command to resume.", file=sys.stderr)
            sys.exit(143)
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except SystemExit as exit_request:
        if exit_request.code == 130:
            print("Interrupted. Completed work is saved. Rerun the command to resume.", file=sys.stderr)
        raise
