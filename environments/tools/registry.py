"""Selects the toolset for a corpus."""

from ...corpus.symbols.index import SymbolIndex
from ...models.chat.messages import ToolSpec
from ...recipes.schema import HarnessConfig
from ..sandbox import Sandbox
from .base import CorpusToolset
from .code import RUN_PYTHON_TOOL, SEARCH_TOOL, CodeToolset
from .files import FileToolset
from .papers import PaperToolset

# A stored conversation refers to its tools by these ids. The two tools named `search` differ in their schemas.
TOOLS_BY_ID: dict[str, ToolSpec] = {
    tool.name: tool for tool in (*FileToolset.tools, *PaperToolset.tools, RUN_PYTHON_TOOL)
} | {"search_code": SEARCH_TOOL}
TOOL_IDS = {tool: tool_id for tool_id, tool in TOOLS_BY_ID.items()}


def create_toolset(index: SymbolIndex, harness_config: HarnessConfig, sandbox: Sandbox | None = None) -> CorpusToolset:
    if index.corpus.is_literature:
        return PaperToolset(index.corpus, harness_config)
    return CodeToolset(index, harness_config, sandbox)


def get_toolset_inputs(toolset: CorpusToolset) -> tuple[object, ...]:
    """Return the cache inputs of `toolset`, apart from its corpus: the schemas, and the sandbox's packages."""
    if isinstance(toolset, CodeToolset) and toolset.sandbox:
        return *toolset.tools, toolset.sandbox.get_cache_inputs()
    return toolset.tools
