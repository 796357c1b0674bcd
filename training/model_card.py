"""Writes an adapter's model card."""

from collections.abc import Mapping
from pathlib import Path

import jinja2

from ..core.io import write_text
from ..core.manifest import TrainingSummary
from ..corpus.documents import Corpus
from ..models.pretrained import PretrainedModelRef
from ..recipes.schema import AdapterConfig

_TEMPLATE_PATH = Path(__file__).parent / "templates/model_card.md.jinja"


def write_model_card(
    adapter: Path,
    recipe_name: str,
    lora: AdapterConfig,
    corpus: Corpus,
    model: PretrainedModelRef,
    stages: Mapping[str, TrainingSummary],
) -> None:
    template = jinja2.Template(_TEMPLATE_PATH.read_text(encoding="utf-8"), trim_blocks=True)
    card = template.render(recipe_name=recipe_name, lora=lora, corpus=corpus, model=model, stages=stages)
    write_text(adapter / "README.md", card + "\n")
