"""Prints docs/recipe-keys.md from the schema."""

import json

from .data import UserDatasetConfig
from .schema import HarnessConfig
from .validation_messages import iter_recipe_keys

HEADER = """# Recipe keys

Generated from the schema by `make docs`. [Recipes](recipes.md) shows how to set them. `judge` and each entry of
`eval.hosted` take the keys of `teacher`, and `sft` takes those of `cpt`. A section whose keys have defaults, such as
`rl` or `eval.endurance`, is disabled until one of its keys is set.

| Key | Default | Meaning |
|---|---|---|
"""


def render_reference() -> str:
    rows = []
    for key, field in (*iter_recipe_keys(), *iter_recipe_keys(UserDatasetConfig, "datasets.NAME.")):
        if not key.startswith(("judge.", "sft.")):
            is_harness_sampling_key = key.startswith("harness.sampling.")
            default = (
                getattr(HarnessConfig().sampling, key.split(".")[-1]) if is_harness_sampling_key else field.default
            )
            default_text = "required" if field.is_required() else f"`{json.dumps(default)}`"
            rows.append(f"| `{key}` | {default_text} | {field.description} |\n")
    return HEADER + "".join(rows)


if __name__ == "__main__":
    print(render_reference(), end="")
