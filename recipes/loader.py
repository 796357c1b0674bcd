"""Loads a recipe name or file, plus `key=value` overrides, as a validated Recipe."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import JsonValue, ValidationError

from .data import DatasetsConfig
from .errors import RecipeError
from .plugins import import_plugins
from .schema import SKIP_SOURCE_CHECK, Recipe
from .stored_code import is_stored_recipe, mark_stored_code, resolve_stored_code
from .validation_messages import explain_validation_error, format_value

BUILTIN_RECIPE_DIRECTORY = Path(__file__).parent
_DOLLAR_PLACEHOLDER = "\ue000"


def list_builtin_recipes() -> list[str]:
    return sorted(path.stem for path in BUILTIN_RECIPE_DIRECTORY.glob("*.yaml"))


def load_recipe(name_or_file: str | Path, overrides: Sequence[str] = (), *, omit_code: bool = False) -> Recipe:
    """Load `name_or_file` and apply `overrides`. Names joined by `+` are merged, and later values take precedence.

    A run's stored `plugins` or `sandbox.python` is an error unless it is overridden. With `omit_code`, it is dropped.
    """
    names = [str(name_or_file)] if Path(name_or_file).is_file() else str(name_or_file).split("+")
    paths = [_find_recipe_file(name, Path()) for name in names]
    try:
        layers = [{"name": "+".join(path.resolve().stem for path in paths)}]
        layers = [*layers, *(_read_recipe_file(path, ()) for path in paths), *map(_parse_override, overrides)]
        config = reduce(_merge_layers, layers)
        assert isinstance(config, dict)
        resolve_stored_code(config, omit_code)
        import_plugins(config.get("plugins"))
        return Recipe.model_validate(config, context=SKIP_SOURCE_CHECK if omit_code else None)
    except RecursionError as error:
        raise RecipeError(f"The recipe {name_or_file} is nested too deeply.") from error
    except ValidationError as error:
        # Not chained: pydantic's message includes each value, which may be a secret.
        raise RecipeError("\n".join(map(explain_validation_error, error.errors()))) from None


def _find_recipe_file(name_or_file: str, directory: Path) -> Path:
    if name_or_file in list_builtin_recipes():
        return BUILTIN_RECIPE_DIRECTORY / f"{name_or_file}.yaml"
    path = directory / Path(name_or_file).expanduser()
    if not path.is_file():
        raise RecipeError(
            f"No recipe '{name_or_file}'. Name a YAML file or one of: {', '.join(list_builtin_recipes())}."
        )
    return path


def _read_recipe_file(path: Path, extending_paths: tuple[Path, ...]) -> JsonValue:
    config = _read_extended_recipe(path.resolve(), extending_paths)
    if isinstance(config, dict) and (is_stored_recipe(path) or is_stored_recipe(path.resolve())):
        mark_stored_code(config, path)
    return config


def _read_extended_recipe(path: Path, extending_paths: tuple[Path, ...]) -> JsonValue:
    if path in extending_paths:
        raise RecipeError(f"{path} extends itself.")
    try:
        config = _convert_config(OmegaConf.create(_hide_interpolations(path.read_text(encoding="utf-8-sig"))))
    except UnicodeDecodeError as error:
        raise RecipeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        error_mark = getattr(error, "problem_mark", None)
        position = f" at line {error_mark.line + 1}, column {error_mark.column + 1}" if error_mark else ""
        raise RecipeError(f"{path} is not valid YAML{position}: {_explain_parse_error(error)}") from None
    except AssertionError:
        config = None  # OmegaConf asserts that the document is not a number or a boolean.
    if not isinstance(config, dict) or not config:
        raise RecipeError(f"{path} must contain `key: value` lines, but it is empty, a list or a single value.")
    parent = config.pop("extends", None)
    if parent is None:
        return config
    if not isinstance(parent, str):
        raise RecipeError(f"{path}: extends={format_value(parent)}: expected one recipe name or file.")
    return _merge_layers(_read_recipe_file(_find_recipe_file(parent, path.parent), (*extending_paths, path)), config)


def _parse_override(text: str) -> JsonValue:
    key, separator, value = text.partition("=")
    if not key or not separator:
        raise RecipeError(f"The argument {format_value(text)} is not of the form key=value.")
    if key == "harness.system_prompt" and value != "null":
        # As YAML, prose would lose all after ` #`, and `: ` would make it a mapping.
        return {"harness": {"system_prompt": value}}
    try:
        return _convert_config(OmegaConf.from_dotlist([_hide_interpolations(text)]))
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise RecipeError(
            f"The value of {format_value(key)} is not valid YAML: {_explain_parse_error(error)}"
        ) from None


def _convert_config(config: DictConfig | ListConfig) -> Any:
    # Not resolved: `${...}` is the user's text, and resolving it could copy a secret to disk.
    values = _restore_interpolations(OmegaConf.to_container(config, resolve=False))
    if isinstance(values, dict) and isinstance(datasets := values.get("datasets"), dict):
        # `datasets.NAME=FILE` is short for `datasets.NAME.path=FILE`, so that it merges with the other keys of NAME.
        for name in datasets.keys() - DatasetsConfig.model_fields.keys():
            if not isinstance(datasets[name], dict):
                datasets[name] = {"path": datasets[name]}
    return values


def _hide_interpolations(text: str) -> str:
    """Replace each `${` until parsing is done, because OmegaConf rejects one that is not a valid interpolation."""
    return text.replace("${", _DOLLAR_PLACEHOLDER + "{")


def _restore_interpolations(value: object) -> object:
    if isinstance(value, dict):
        return {_restore_interpolations(key): _restore_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_restore_interpolations, value))
    return value.replace(_DOLLAR_PLACEHOLDER + "{", "${") if isinstance(value, str) else value


def _merge_layers(base: JsonValue, override: JsonValue) -> JsonValue:
    """Merge mappings by key. Any other `override` replaces `base`, so that validation reports a wrong type by key."""
    if not isinstance(base, dict) or not isinstance(override, dict):
        return override
    return base | {key: _merge_layers(base.get(key), value) for key, value in override.items()}


def _explain_parse_error(error: Exception) -> str:
    """Return the cause of `error` without the parser's excerpt of the source, which may contain a secret."""
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    if "alias" in f"{getattr(error, 'context', '')} {problem}" or "the tag" in problem:
        return "put quotes around a value that starts with * or !."
    if "cannot start any token" in problem:
        return "indent with spaces, not tabs, and put quotes around a value that starts with `, @ or %."
    return f"{problem}."
