"""An arm is an evaluated configuration: weights, notes and modifiers, joined by `+` in its name."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import ConfigError
from ..recipes.schema import EvalConfig

NOTES = ("cheatsheet", "studyloop", "repo-map")
ARM_MODIFIERS = ("rag", "terse", "think", "no-think")


@dataclass(frozen=True)
class Arm:
    name: str
    adapter: Path | None = None
    hosted: str | None = None
    notes: tuple[str, ...] = ()
    terse: bool = False
    thinking: bool | None = None
    """If None, `harness.thinking` applies."""
    is_bm25: bool = False
    """Whether this is the `bm25` arm, which has no model."""
    is_placebo: bool = False
    rag: bool = False
    """Whether the best BM25 passages for the question are in the prompt."""


def parse_arms(config: EvalConfig, adapters: Mapping[str, Path], stages: Mapping[str, Path]) -> list[Arm]:
    """Parse `config.arms`, in which `adapter` expands to each of `adapters`.

    `stages` maps each stage name, and `placebo`, to the adapter that the stage produced.
    """
    arms: dict[str, Arm] = {}
    weights = {"base": None, **stages, **adapters}
    for name in config.arms:
        parts = [part.strip() for part in name.split("+")]
        for adapter in adapters if "adapter" in parts else [""]:
            expanded_parts = [adapter if part == "adapter" else part for part in parts]
            arms["+".join(expanded_parts)] = _parse_arm(expanded_parts, weights, config)
    for name, path in adapters.items():
        if all(arm.adapter != path for arm in arms.values()):
            arms[name] = Arm(name, path)
    return list(arms.values()) or [Arm("base")]


def _parse_arm(parts: list[str], weights: Mapping[str, Path | None], config: EvalConfig) -> Arm:
    valid_parts, name = [*weights, *config.hosted, *NOTES, *ARM_MODIFIERS, "adapter", "bm25"], "+".join(parts)
    if "bm25" in parts and len(parts) > 1:
        raise ConfigError(f"The arm '{name}' combines bm25, which has no model, with other parts. Use bm25 alone.")
    if "placebo" in parts and "placebo" not in weights:
        raise ConfigError("The placebo arm needs eval.placebo: another corpus, or the directory of a run on one.")
    for part in parts:
        if part not in valid_parts:
            close_matches = difflib.get_close_matches(part, valid_parts, n=1)
            hint = f"Did you mean '{close_matches[0]}'?" if close_matches else f"Choose from: {', '.join(valid_parts)}."
            raise ConfigError(f"Unknown arm '{part}' in eval.arms. {hint}")
    models = [part for part in parts if part in weights or part in config.hosted] or ["base"]
    hosted = models[0] if models[0] in config.hosted else None
    thinking_flags = [part == "think" for part in parts if part.endswith("think") and part in ARM_MODIFIERS]
    if len(models) > 1 or len(thinking_flags) > 1:
        raise ConfigError(f"The arm '{name}' specifies more than one model or thinking mode. Specify only one.")
    if hosted and thinking_flags:
        raise ConfigError(f"The arm '{name}' is hosted, so set its thinking in eval.hosted.{hosted}.")
    notes = tuple(part for part in parts if part in NOTES)
    return Arm(
        name=name,
        adapter=weights.get(models[0]),
        hosted=hosted,
        notes=notes,
        terse="terse" in parts,
        thinking=thinking_flags[0] if thinking_flags else None,
        is_bm25=name == "bm25",
        is_placebo="placebo" in parts,
        rag="rag" in parts,
    )
