"""A PEFT adapter without a run directory, as `ask` and `export` take it."""

import json
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import ConfigError
from ..core.run_directory import RunDirectory
from ..models.lora.adapter import read_provenance
from ..models.lora.adapter_config import CONFIG, read_adapter
from ..recipes.schema import Recipe
from .context import choose_recipe


def is_bare_adapter(path: Path) -> bool:
    return (path / CONFIG).is_file()


def resolve_run_or_adapter(location: str | Path) -> Path:
    """Return the run directory or the bare adapter at `location`. A run's `adapter` directory denotes that run."""
    path = Path(location).expanduser()
    if is_bare_adapter(path):
        run_directory = RunDirectory(path.resolve().parent)
        is_in_run = path.resolve() == run_directory.adapter and (run_directory.path / "config.yaml").is_file()
        return run_directory.path if is_in_run and (run_directory.path / "manifest.json").is_file() else path
    if not RunDirectory(path).has_manifest():
        raise ConfigError(f"{location} is not a run directory or an adapter: it has no manifest.json or {CONFIG}.")
    return path


def get_base_model_name(adapter: Path, option_prefix: str) -> str:
    """Return the base that `adapter` records, with its revision. The error message suggests `option_prefix`."""
    config, record = read_adapter(adapter).config, read_provenance(adapter).get("model", {})
    name = record.get("name") or config.get("base_model_name_or_path")
    if not name:
        raise ConfigError(f"{adapter / CONFIG} has no base_model_name_or_path. Add {option_prefix}MODEL.")
    revision, is_local = record.get("revision") or config.get("revision"), Path(str(name)).is_absolute()
    return f"{name}@{revision}" if revision and not is_local else str(name)


def load_adapter_recipe(adapter: Path, overrides: Sequence[str]) -> Recipe:
    """Return the default recipe with the base model, rank and system prompt of `adapter`, and then `overrides`."""
    defaults = [f"lora.rank={read_adapter(adapter).rank}"]
    if not any(override.startswith("model=") for override in overrides):
        defaults.append(f"model={json.dumps(get_base_model_name(adapter, 'model='), ensure_ascii=False)}")
    if system_prompt := read_provenance(adapter).get("system_prompt"):
        defaults.append(f"harness.system_prompt={system_prompt}")
    return choose_recipe(None, [*defaults, *overrides])
