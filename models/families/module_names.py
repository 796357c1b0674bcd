"""Module names in multimodal checkpoints. Separate from `base`, so that reading an adapter doesn't import torch."""

import re

TEXT_ONLY_LAYERS, MULTIMODAL_LAYERS = "model.layers.", "model.language_model.layers."
_VISION_MODULE = re.compile(r"model\.(visual|vision_tower|vision_model|multi_modal_projector)\.")


def convert_to_text_only_name(name: str) -> str:
    """Return the name that the decoder module or tensor `name` has in the text-only model class."""
    return name.replace(MULTIMODAL_LAYERS, TEXT_ONLY_LAYERS)


def is_vision_module(name: str) -> bool:
    return _VISION_MODULE.match(name) is not None
