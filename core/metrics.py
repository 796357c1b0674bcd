"""Logs a stage's metrics to its metrics.jsonl and, if `wandb.project` is set, to W&B."""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import JsonValue

from .console import is_main_process
from .errors import EndpointError
from .io import JsonObject

if TYPE_CHECKING:
    import wandb


type MetricsRow = Mapping[str, JsonValue]


@dataclass(frozen=True)
class MetricsLogger:
    run_name: str
    stage: str
    wandb_project: str | None = None
    wandb_entity: str | None = None
    log_text: bool = False
    wandb_config: JsonObject | None = None

    @contextmanager
    def open_log(self, directory: Path, texts: Sequence[MetricsRow] = ()) -> Iterator[Callable[[MetricsRow], None]]:
        """Yield the function that logs a row. `texts` are sent to W&B only if `log_text` is set."""
        if not is_main_process():
            yield lambda row: None
            return
        wandb_run = self._start_wandb_run(directory) if self.wandb_project else None

        def log_row(row: MetricsRow) -> None:
            file.write(json.dumps({"stage": self.stage, **row}) + "\n")
            if wandb_run:
                wandb_run.log(dict(row))

        exit_code = 1
        try:
            with (directory / "metrics.jsonl").open("w", encoding="utf-8", buffering=1) as file:
                yield log_row
            if wandb_run and texts and self.log_text:
                import wandb

                wandb_run.log({"answers": wandb.Table(list(texts[0]), [list(row.values()) for row in texts])})
            exit_code = 0
        finally:
            if wandb_run:
                wandb_run.finish(exit_code)

    def _start_wandb_run(self, directory: Path) -> "wandb.Run":
        # wandb sends crash reports to a third party that the user has not configured.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        # Console output, the command line, git metadata and saved code may contain corpus text.
        wandb_settings = wandb.Settings(
            console="off", disable_git=True, save_code=False, x_disable_meta=True, silent=True
        )
        try:
            run = wandb.init(
                project=self.wandb_project,
                entity=self.wandb_entity,
                group=self.run_name,
                job_type=self.stage,
                name=f"{self.run_name}/{self.stage}",
                # Create a separate run even if one is already active, as in a W&B sweep.
                id=uuid.uuid4().hex[:12],
                reinit="create_new",
                config=self.wandb_config,
                dir=directory,
                settings=wandb_settings,
            )
        except wandb.Error as error:
            raise EndpointError(f"W&B: {error} Run `wandb login`, or set WANDB_MODE=offline.") from error
        run.define_metric("*", step_metric="generated_tokens" if self.stage == "exam" else "step")
        return run
