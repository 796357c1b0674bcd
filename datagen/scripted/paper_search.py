"""A scripted client that demonstrates a literature search."""

import re
from collections.abc import Sequence

from ...environments.task import Task
from ...environments.tools.papers import MAX_CITED_PAPERS, compute_recall, get_retrieved_papers
from ...inference.clients.base import ChatResponse
from ...models.chat.messages import Message, ToolCall, ToolSpec, create_assistant_message
from ..tasks.references import QUERY_WORD_COUNT, REVIEWED_PAPER_COUNT


class ScriptedPaperSearchClient:
    """Searches once with the first words of the topic and selects the results, without using the gold answer."""

    concurrency = 1

    def __init__(self, task: Task) -> None:
        self._task, self.succeeded = task, False

    async def generate_reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], seed: int) -> ChatResponse:
        if messages[-1].role != "tool":
            query = " ".join(re.findall(r"[\w-]+", self._task.question)[:QUERY_WORD_COUNT])
            return ChatResponse(
                message=Message(
                    role="assistant", content="", calls=[ToolCall(name="search", arguments={"query": query})]
                )
            )
        seen_ids = get_retrieved_papers(messages)[:MAX_CITED_PAPERS]
        self.succeeded = compute_recall(seen_ids, self._task.relevant) > 0
        top_results = (
            line.partition(": ")[0].partition("] ") for line in messages[-1].content.split("\n")[:REVIEWED_PAPER_COUNT]
        )
        review = " ".join(f"{paper_id}] is on {title.strip(' .')}." for paper_id, _, title in top_results)
        return ChatResponse(
            message=create_assistant_message(f"{''.join(f'[{paper_id}]' for paper_id in seen_ids)}\n{review}")
        )
