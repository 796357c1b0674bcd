"""Validates and dispatches calls to the tools of a corpus."""

import inspect
from typing import Self

from ...core.errors import ToolError
from ...corpus.documents import Corpus
from ...models.chat.messages import ToolCall, ToolSpec
from ...recipes.schema import HarnessConfig
from ..task import Task
from ..templates import PROMPTS

MAX_ARGUMENT_CHARS = 1000
MAX_CODE_CHARS = 20_000


class CorpusToolset:
    """Validates calls and truncates their output. A tool is the method of its name, which may be async."""

    tools: tuple[ToolSpec, ...]

    def __init__(self, corpus: Corpus, harness_config: HarnessConfig) -> None:
        self.corpus, self.harness_config = corpus, harness_config

    def restrict_to_task(self, task: Task) -> Self:
        """Return a toolset without the documents that `task` must not see."""
        return self

    def retrieve_passages(self, query: str) -> list[str]:
        """Return the `harness.rag_passages` best BM25 passages for `query`, each with its location."""
        raise NotImplementedError

    def prepend_passages(self, query: str, question: str) -> str:
        return PROMPTS.render_template("rag", passages=self.retrieve_passages(query), question=question)

    async def call_tool(self, call: ToolCall) -> str:
        """Return the observation for `call`, which is an error message if the call is invalid."""
        try:
            arguments = self._parse_arguments(call)
            output = getattr(self, call.name)(**arguments)
            if inspect.isawaitable(output):
                output = await output
        except ToolError as error:
            output = f"Error: {error}"
        max_chars = self.harness_config.output_chars
        return output if len(output) <= max_chars else output[:max_chars] + "\n[output cut]"

    def _parse_arguments(self, call: ToolCall) -> dict[str, str | int]:
        if not call.name:
            raise ToolError("the tool call is malformed. Write it again in the documented format.")
        tool = next((tool for tool in self.tools if tool.name == call.name), None)
        if tool is None:
            raise ToolError(f"no such tool. The tools are {', '.join(tool.name for tool in self.tools)}.")
        parameter_names = [parameter.name for parameter in tool.parameters]
        if not set(call.arguments) <= set(parameter_names):
            raise ToolError(f"{tool.name} takes only {', '.join(parameter_names)}.")
        arguments = {}
        for name, _, default in tool.parameters:
            value = call.arguments.get(name)
            if value is None and default is None:
                raise ToolError(f"{tool.name} needs {name}.")
            max_chars = MAX_CODE_CHARS if name == "code" else MAX_ARGUMENT_CHARS
            if len(str(value)) > max_chars:
                raise ToolError(f"{name} is longer than {max_chars} characters.")
            if value is None or not isinstance(default, int):
                arguments[name] = default if value is None else str(value)
                continue
            if isinstance(value, list | dict):
                raise ToolError(f"{name} must be a whole number.")
            try:
                arguments[name] = int(value)
            except (ValueError, OverflowError) as error:
                raise ToolError(f"{name} must be a whole number.") from error
        return arguments
