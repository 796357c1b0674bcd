"""Reads and writes the recipe of a run directory."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from ..core.console import is_main_process
from ..core.io import write_text
from ..core.run_directory import RunDirectory
from ..recipes.loader import load_recipe
from ..recipes.plugins import find_plugin_file
from ..recipes.schema import Recipe


def load_stored_recipe(run_directory: RunDirectory, overrides: Sequence[str] = ()) -> Recipe:
    """Return the recipe without its stored `plugins` and `sandbox.python`, for a command that does not train."""
    return load_recipe(run_directory.path / "config.yaml", overrides, omit_code=True)


def save_recipe(run_directory: RunDirectory, recipe: Recipe) -> None:
    """Write `recipe` with absolute paths, so that `run_directory` works from any working directory."""
    config = recipe.model_dump()
    path_fields = [
        (config, "model"),
        (config["eval"], "exam"),
        (config["lora"], "start_from"),
        (config["opd"], "teacher"),
        (config["eval"], "placebo"),
        (config["restudy"], "of"),
        (config["retention"], "dataset"),
    ]
    for name, dataset in config["datasets"].items():
        path_fields.append((dataset, "path") if isinstance(dataset, dict) else (config["datasets"], name))
    for section, key in path_fields:
        if section and section[key] and Path(section[key]).expanduser().exists():
            # A user's data file keeps its own name, whose suffix selects the format, even if it is a symbolic link.
            path = Path(section[key]).expanduser()
            section[key] = str(path.absolute() if key == "path" else path.resolve())
    if recipe.plugins:
        config["plugins"] = [str(find_plugin_file(plugin) or plugin) for plugin in recipe.plugins]
    if is_main_process():
        write_text(run_directory.path / "config.yaml", yaml.safe_dump(config, sort_keys=False))
