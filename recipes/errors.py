"""Defines RecipeError separately from the loader, so that the CLI can catch it without importing the schema."""

from ..core.urls import strip_url_credentials


class RecipeError(ValueError):
    """A recipe or override that the user must correct."""

    def __str__(self) -> str:
        return strip_url_credentials(super().__str__())
