"""Runs a recipe over a grid of overrides. The cells share their data and the base model's episodes."""

import os
import queue
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import Literal, TypedDict

from ..core.console import log_info
from ..core.errors import ConfigError
from ..core.hardware import Hardware, has_gpu
from ..core.hashing import compute_hash
from ..core.io import write_atomically, write_json
from ..core.run_directory import mark_as_output
from ..core.urls import strip_url_credentials
from ..corpus.documents import load_corpus
from ..eval.results_schema import RESULTS_FILE_NAME, Interval, read_results
from ..recipes.loader import load_recipe
from .context import DEFAULT_RUNS_DIRECTORY, get_default_recipe

_TOP_LEVEL_COMMA = re.compile(r""",(?![^\[{]*[\]}])""")


class SweepRow(TypedDict):
    """One row of sweep.json."""

    cell: str
    settings: dict[str, str]
    state: Literal["done", "failed", "not run"]
    expertise: float | None
    interval: Interval
    base: float | None
    """The expertise of the base model."""


@dataclass(frozen=True)
class SweepTrial:
    axis_values: dict[str, str]
    """The value of each axis. An axis of paired keys has its keys, and its values, joined by colons."""

    @property
    def overrides(self) -> list[str]:
        pairs = (
            zip(keys.split(":"), values.split(":", keys.count(":")), strict=True)
            for keys, values in self.axis_values.items()
        )
        return [f"{key}={value}" for axis in pairs for key, value in axis]

    @property
    def name(self) -> str:
        raw_name = ",".join(map(strip_url_credentials, self.overrides))
        safe_name = re.sub(r"[^\w.,=-]", "_", raw_name)
        return (
            safe_name
            if safe_name == raw_name and len(safe_name) <= 120
            else f"{safe_name[:110]}-{compute_hash(raw_name)[:6]}"
        )


def _split_values(value_list: str) -> list[str]:
    """Split `value_list` at commas, except those in brackets or in the user info of a URL."""
    user_infos = [range(*match.span()) for match in re.finditer(r"://[^/]*@", value_list)]
    commas = (match.start() for match in _TOP_LEVEL_COMMA.finditer(value_list))
    offsets = [-1, *(offset for offset in commas if not any(offset in span for span in user_infos)), len(value_list)]
    return [value_list[start + 1 : end].strip() for start, end in pairwise(offsets)]


def read_grid(arguments: Sequence[str]) -> tuple[list[str], list[SweepTrial]]:
    """Return the overrides that all cells share, and the cells."""
    fixed_overrides, axes = [], {}
    for argument in arguments:
        keys, _, value_list = argument.partition("=")
        values = list(dict.fromkeys(_split_values(value_list)))
        if any(value.count(":") < keys.count(":") for value in values):
            raise ConfigError(
                f"Each value of {keys} needs a part for each key, as in lora.rank:lora.alpha=16:32,64:128."
            )
        if len(values) > 1 or ":" in keys:
            axes[keys] = values
        else:
            fixed_overrides.append(f"{keys}={values[0]}" if "=" in argument else argument)
    if not axes:
        raise ConfigError("A sweep needs a key with several values, such as lora.rank=16,64,128.")
    return fixed_overrides, [SweepTrial(dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


def sweep(
    corpus: str | Path,
    arguments: Sequence[str],
    *,
    recipe: str | Path | None = None,
    out: str | Path | None = None,
    cell: int | None = None,
    dry_run: bool = False,
    hardware: Hardware | None = None,
) -> list[SweepRow]:
    """Run every cell, or only the one at index `cell`. Return one row per cell, as in sweep.json."""
    recipe, (fixed_overrides, trials) = recipe or get_default_recipe(), read_grid(arguments)
    recipes = [load_recipe(recipe, [*fixed_overrides, *trial.overrides]) for trial in trials]
    name = load_corpus(corpus, recipes[0].corpus).name
    sweep_directory = Path(out or DEFAULT_RUNS_DIRECTORY / f"{name}-{recipes[0].name}-sweep")
    if cell is not None and not 0 <= cell < len(trials):
        raise ConfigError(f"--cell={cell} is out of range. This sweep has cells 0 to {len(trials) - 1}.")
    if dry_run:
        print("\n".join(f"{index}: {sweep_directory / trial.name}" for index, trial in enumerate(trials)))
        return []
    mark_as_output(sweep_directory)
    free_devices: queue.Queue[dict[str, str]] = queue.Queue()
    for device in (devices := _get_device_environments()):
        free_devices.put(device)

    def run_trial(trial: SweepTrial) -> bool:
        path_options = [
            "--recipe",
            str(recipe),
            "--out",
            str(sweep_directory / trial.name),
            "--stages",
            str(sweep_directory / "stages"),
        ]
        run_arguments = [
            *path_options,
            *_build_hardware_options(hardware or Hardware()),
            "--",
            str(corpus),
            *fixed_overrides,
            *trial.overrides,
        ]
        command = [sys.executable, "-m", "studyhall.launch", "run", *run_arguments]
        log_path, device = sweep_directory / f"{trial.name}.log", free_devices.get()
        log_info(f"{trial.name}: running; see {log_path}")
        with log_path.open("a") as log_file:
            has_failed = (
                subprocess.run(command, env=os.environ | device, stdout=log_file, stderr=log_file).returncode != 0
            )
        free_devices.put(device)
        last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        log_info(f"{trial.name}: " + (f"failed: {last_line}" if has_failed else "done"))
        return has_failed

    selected_trials = trials if cell is None else [trials[cell]]
    with ThreadPoolExecutor(len(devices)) as pool:
        failed_names = {
            trial.name
            for trial, has_failed in zip(selected_trials, pool.map(run_trial, selected_trials), strict=True)
            if has_failed
        }
    rows = [_build_result_row(trial, sweep_directory, trial.name in failed_names) for trial in trials]
    write_json(sweep_directory / "sweep.json", rows)
    _write_plots(rows, sweep_directory)
    log_info(f"Table and plots: {sweep_directory}")
    return rows


def _get_device_environments() -> list[dict[str, str]]:
    if not has_gpu():
        return [{}]
    import torch

    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [
        {"CUDA_VISIBLE_DEVICES": str(index)}
        for index in (visible_devices.split(",") if visible_devices else range(torch.cuda.device_count()))
    ]


def _build_hardware_options(hardware: Hardware) -> list[str]:
    options = ["--engine", hardware.engine, "--precision", hardware.precision]
    options += ["--pack-tokens", str(hardware.pack_tokens)] if hardware.pack_tokens else []
    return options + {None: [], True: ["--checkpointing"], False: ["--no-checkpointing"]}[hardware.checkpointing]


def _build_result_row(trial: SweepTrial, sweep_directory: Path, has_failed: bool) -> SweepRow:
    run_directory = sweep_directory / trial.name
    arms = read_results(run_directory).arms if (run_directory / RESULTS_FILE_NAME).exists() and not has_failed else {}
    adapter, base = arms.get("adapter"), arms.get("base")
    return {
        "cell": trial.name,
        "settings": {key: strip_url_credentials(value) for key, value in trial.axis_values.items()},
        "state": "failed" if has_failed else "done" if arms else "not run",
        "expertise": adapter.expertise if adapter else None,
        "interval": adapter.interval if adapter else None,
        "base": base.expertise if base else None,
    }


def _write_plots(rows: list[SweepRow], sweep_directory: Path) -> None:
    from ..eval.report.plots import PlotPoint, plot_sweep

    scored_rows = [(row, row["expertise"]) for row in rows if row["expertise"] is not None]
    base_scores = {row["base"] for row, _ in scored_rows}
    for axis in rows[0]["settings"] if scored_rows else ():
        lines = defaultdict(list)
        for row, expertise in scored_rows:
            label = ", ".join(f"{key}={value}" for key, value in row["settings"].items() if key != axis)
            lines[label or "adapter"].append(PlotPoint(row["settings"][axis], expertise, row["interval"]))
        with write_atomically(sweep_directory / f"expertise-by-{axis.replace(':', '-')}.png") as temporary_path:
            temporary_path.write_bytes(
                plot_sweep(axis, lines, next(iter(base_scores)) if len(base_scores) == 1 else None)
            )
