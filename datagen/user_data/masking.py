"""Applies the corpus's secret filter to a user's records."""

import json

from pydantic import JsonValue

from ...corpus.secrets.masking import mask_secrets
from ...environments.conversation import Conversation


def mask_strings(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {key: mask_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(mask_strings, value))
    return mask_secrets(value) if isinstance(value, str) else value


def mask_conversation(conversation: Conversation) -> Conversation:
    row = conversation.model_dump(mode="json", exclude_defaults=True)
    for call in (call for message in row["messages"] for call in message.get("calls", ())):
        # Masked as a JSON file too, so that a parameter's name, such as `password`, identifies its value.
        call["arguments"] = json.loads(mask_secrets(json.dumps(call["arguments"], indent=1), "arguments.json"))
    return Conversation.model_validate(mask_strings(row))
