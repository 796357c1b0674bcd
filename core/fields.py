"""A pydantic field for a key that is added to a stored or hashed model."""

from pydantic import Field


def omit_if_default[Value](default: Value) -> Value:
    """Return a field that is not serialized while it equals `default`, so that adding it changes no cache key.

    Stored files then rely on `default`, which must therefore never change.
    """
    return Field(default=default, exclude_if=lambda value: value == default)
