"""The base class and the constrained number types of recipe sections."""

from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
)

from ..core.urls import strip_nested_url_credentials

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class BaseConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)
    verbatim_fields: ClassVar[frozenset[str]] = frozenset()
    """Fields that are a model's input, and so must be stored exactly as they are used."""

    @model_serializer(mode="wrap")
    def _serialize_without_credentials(self, handler: SerializerFunctionWrapHandler) -> Any:
        """Remove URL credentials from every dump, so that none reaches a file, a cache key or W&B."""
        skipped_names = self.verbatim_fields | {name for name, value in self if isinstance(value, BaseConfig)}
        return {
            name: value if name in skipped_names else strip_nested_url_credentials(value)
            for name, value in handler(self).items()
        }

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean[Value](cls, value: Value, info: ValidationInfo) -> Value:
        """Reject a boolean in a non-boolean field, because pydantic would read `true`, `yes` and `on` as 1."""
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation not in (bool, bool | None):
            raise ValueError("expected no boolean here; YAML reads true, false, yes, no, on and off as booleans")
        return value
