"""Recipe keys of the `self_study` source."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from .base import BaseConfig, Fraction


class SelfStudyDataConfig(BaseConfig):
    passages: PositiveInt | None = None
    """Public symbols, documented parameters and sections to write questions on, most useful first; all if unset."""
    questions: PositiveInt = 3
    """Questions to request for each passage."""
    context_chars: PositiveInt = 1500
    """Characters of a passage in that request."""
    verify: bool = True
    """The writer also checks that the passage settles each question. A very small model can't."""
    answers: Literal["written", "extracted"] = "written"
    """Whether the writer answers from the passage, or the answer quotes its summary and its example."""
    episodes: NonNegativeInt = 2000
    """Demonstrations with tools. The other questions are trained without tools."""
    read_lines: PositiveInt = 60
    """Lines of a passage that a demonstration reads."""
    contrast: Fraction = 0.3
    """Where another API outranks the right one, the share of demonstrations that read it first and reject it."""
    held_out: NonNegativeInt = 50
    """Questions for the generated exam."""
