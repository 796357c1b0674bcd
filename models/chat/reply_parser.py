"""Splits an assistant turn into reasoning, content and tool calls, for local engines and endpoints alike."""

import re
from collections.abc import Sequence
from functools import partial

from .messages import Message, ToolSpec
from .tool_calls import MARKDOWN_CODE, ONE_LINE_PARAMETER, SURROGATE, extract_calls

_REASONING_OPEN = r"<(?:seed:)?think(?:ing)?>|\[THINK\]|<\|channel>thought|<\|channel\|>analysis<\|message\|>"
_REASONING_CLOSE = (
    r"</(?:seed:)?think(?:ing)?>|\[/THINK\]|<channel\|>"
    r"|(?:<\|end\|><\|start\|>assistant)?<\|channel\|>final<\|message\|>"
)
_QUOTED_STRING = r"""(?<![\w"\\])"(?:[^"\\\n]|\\.)*+"(?!\w)|'[^'\s]*+'(?!\w)"""
_MENTION_IN_SENTENCE = rf"(?<=[\w,] )(?:{_REASONING_CLOSE})(?= [a-z(]|[.,;:)]|\Z)"
_LEADING_OPEN = re.compile(rf"\s*+(?:{_REASONING_OPEN})")
_TRAILING_OPEN = re.compile(rf"(?:{_REASONING_OPEN})\s*+\Z")
_ANY_CLOSE = re.compile(_REASONING_CLOSE)
# The alternatives before `close` consume the positions where a tag is text.
_DELIMITER = re.compile(
    rf"{MARKDOWN_CODE}|{ONE_LINE_PARAMETER}|{_QUOTED_STRING}|{_MENTION_IN_SENTENCE}"
    rf"|(?<=>)(?:{_REASONING_CLOSE})(?=</)|(?<= )(?:{_REASONING_OPEN})[^\n<]{{0,20}}(?:{_REASONING_CLOSE})(?=[ .,]|\Z)"
    rf"|(?P<close>{_REASONING_CLOSE})",
    re.MULTILINE,
)


def opens_reasoning(prompt: str) -> bool:
    """Return whether the rendered `prompt` ends inside a reasoning block."""
    return _TRAILING_OPEN.search(prompt) is not None


def split_reasoning(text: str, starts_in_reasoning: bool = False) -> tuple[str, str]:
    """Return the reasoning and the content of `text`.

    A closing tag ends the reasoning even without an opening tag, which a server's template may have put in the prompt.
    """
    if opening := _LEADING_OPEN.match(text):
        text, starts_in_reasoning = text[opening.end() :], True
    closings = [match for match in _DELIMITER.finditer(text) if match["close"]] if _ANY_CLOSE.search(text) else []
    if starts_in_reasoning and not closings:
        # An unbalanced quote or backtick in the reasoning made the closing tag look like text.
        closings = list(_ANY_CLOSE.finditer(text))
    if closings:
        return text[: closings[-1].start()], text[closings[-1].end() :]
    return (text, "") if starts_in_reasoning else ("", text)


def parse_reply(
    text: str,
    tools: Sequence[ToolSpec] = (),
    *,
    reasoning: str = "",
    starts_in_reasoning: bool = False,
    text_protocol: bool = False,
    truncated: bool = False,
) -> Message:
    """Parse the assistant turn `text`. `reasoning` is the part that a server has already separated from it.

    Calls in the reasoning count only if the turn ended normally with no content. Otherwise they are drafts.
    """
    inline_reasoning, content = split_reasoning(text, starts_in_reasoning)
    reasoning = "\n".join(filter(None, [reasoning, inline_reasoning]))
    calls = []
    if tools:
        extract = partial(extract_calls, tools=tools, text_protocol=text_protocol, truncated=truncated)
        content, calls = extract(content)
        if not calls and not content.strip() and not truncated:
            reasoning, calls = extract(reasoning)
    content, reasoning = (SURROGATE.sub("", part).strip() for part in (content, reasoning))
    return Message(role="assistant", content=content, reasoning=reasoning, calls=calls)
