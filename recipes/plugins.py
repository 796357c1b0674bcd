"""Imports the modules that the recipe key `plugins` names."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from pydantic import JsonValue

from ..core.hashing import compute_file_hash, compute_hash
from .errors import RecipeError


def import_plugins(plugins: JsonValue) -> None:
    """Import each of `plugins` once. The schema reports a value that is not a list of strings."""
    for plugin in plugins if isinstance(plugins, list) else ():
        if isinstance(plugin, str):
            _import_plugin(plugin)


def find_plugin_file(plugin: str) -> Path | None:
    """Return the file of `plugin` if it is a `.py` path, or a module that only the working directory has."""
    if plugin.endswith(".py"):
        return Path(plugin).expanduser().resolve()
    # The working directory is not added to sys.path, because it may be a corpus, whose code must not be imported.
    path = Path(f"{plugin}.py")
    is_local = plugin.isidentifier() and path.is_file() and importlib.util.find_spec(plugin) is None
    return path.resolve() if is_local else None


def compute_plugin_hash(plugins: Sequence[str]) -> str:
    """Return a hash of the source of `plugins`. That of a package covers all its Python files."""
    paths: list[Path] = []
    for module in map(_import_plugin, plugins):
        directories = map(Path, getattr(module, "__path__", ()))
        paths += sorted(path for directory in directories for path in directory.rglob("*.py"))
        if module_file := getattr(module, "__file__", None):
            paths.append(Path(module_file))
    return compute_hash([compute_file_hash(path) for path in paths if path.is_file()])


def _import_plugin(plugin: str) -> ModuleType:
    try:
        path = find_plugin_file(plugin)
        return _import_file(path) if path else importlib.import_module(plugin)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        location = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
        raise RecipeError(f"Cannot import the plugin {plugin}{location}: {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    module_name = f"studyhall_plugin_{compute_hash(str(path))}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_name]
            raise
    return sys.modules[module_name]
