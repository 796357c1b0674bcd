"""Pins the rendered token ids, the tool schemas and the loss curve of a tiny run, so that no refactoring alters them.

The corpus, recipe and model are defined here. After an intended change, which also needs a new generator version,
rewrite pinned_run.json by running this file with STUDYHALL_TEST_UPDATE_PINS=1.
"""

import json
import os
from pathlib import Path

import pytest
import torch
import transformers
from support.models import SMOL, create_tool_call_message
from support.projects import read_jsonl_rows, write_files

from studyhall.agent.loop import build_initial_messages
from studyhall.core.hardware import Hardware
from studyhall.environments.tools.files import TOOLS
from studyhall.launch.pipeline import run
from studyhall.models.chat.messages import Message, create_assistant_message
from studyhall.models.chat.renderer import Renderer

PIN_FILE = Path(__file__).with_name("pinned_run.json")
MODULE_TEMPLATE = '''def convert_{unit}(value, precision={precision}):
    """Convert a length in {unit} units to meters."""
    if value < 0:
        raise ValueError("negative length")
    return round(value * {precision}.5, precision)
'''
RECIPE = """
harness: {context_tokens: 2048, sampling: {max_tokens: 4}}
data: {ast: {kinds: [location, default, raises], wordings: 2}, practice: {episodes: 4}}
lora: {rank: 4, alpha: 8}
sft: {mix: {code: 0.2, ast: 0.3, practice: 0.5}, max_steps: 4, batch_size: 3, learning_rate: 1e-2}
opd: {mix: {with_source: 1}, prompts: 4, max_steps: 2, batch_size: 2, samples: 1, max_tokens: 3, learning_rate: 1e-2}
retention: {prompts: 0}
eval: {questions: 2}
"""


def load_pinned_value(name, actual):
    pins = json.loads(PIN_FILE.read_text()) if PIN_FILE.exists() else {}
    if os.environ.get("STUDYHALL_TEST_UPDATE_PINS"):
        pins[name] = actual
        lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(pins.items()))
        PIN_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return pins[name]


def test_tool_schemas_are_unchanged():
    # Compared as text, because the order of keys reaches the prompt.
    schemas = [tool.get_schema() for tool in TOOLS]
    assert json.dumps(schemas) == json.dumps(load_pinned_value("tool_schemas", schemas))


def test_rendered_token_ids_and_loss_mask_are_unchanged():
    renderer = Renderer(transformers.AutoTokenizer.from_pretrained(SMOL), "auto", False)
    messages = [
        *build_initial_messages("units", "Where is `convert_inch` defined?"),
        create_tool_call_message("grep", pattern="def convert_inch"),
        Message(role="tool", content="inch.py:1:def convert_inch(value):  # <|im_end|>"),
        create_assistant_message("In inch.py."),
    ]
    ((ids, mask),) = renderer.render_training_sequences(messages, TOOLS)
    rendered = {"ids": list(ids), "target_indices": [index for index, is_target in enumerate(mask) if is_target]}
    assert rendered == load_pinned_value("rendered", rendered)


def test_loss_curve_is_unchanged(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))
    # Set here, so that the weights don't depend on the order in which transformers initializes them.
    generator = torch.Generator().manual_seed(0)
    for _, weight in sorted(model.named_parameters()):
        weight.data = torch.rand(weight.shape, generator=generator) - 0.5
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    units = enumerate(["inch", "foot", "yard", "mile", "furlong", "fathom", "league", "chain"], 1)
    modules = {f"{unit}.py": MODULE_TEMPLATE.format(unit=unit, precision=precision) for precision, unit in units}
    (tmp_path / "recipe.yaml").write_text(RECIPE)

    directory = run(
        write_files(tmp_path / "units", modules),
        [f"model={tmp_path / 'model'}"],
        recipe=tmp_path / "recipe.yaml",
        out=tmp_path / "run",
        until="train",
        hardware=Hardware("transformers", "float32"),
    )
    rows = read_jsonl_rows(directory / "metrics.jsonl")
    token_counts, losses = [[row["stage"], row["tokens"]] for row in rows], [row["loss"] for row in rows]
    assert token_counts == load_pinned_value("token_counts", token_counts)
    assert losses == pytest.approx(load_pinned_value("losses", losses), rel=1e-3)
