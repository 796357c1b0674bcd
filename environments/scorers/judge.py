"""An LLM judge that grades an answer on each rubric criterion. Its prompt does not identify the answer's author."""

import json
import random

from ...core.errors import ContextLengthError, RetryableRequestError
from ...core.hashing import compute_hash
from ...core.io import get_cache_directory
from ...core.jsonl_cache import JsonlCache
from ...inference.clients.base import ChatClient
from ...inference.clients.json_output import find_json_objects
from ...models.chat.messages import create_user_message
from ..task import Task
from ..templates import PROMPTS

MAX_ATTEMPTS = 2


class JudgeParseError(RetryableRequestError):
    pass


class Judge:
    def __init__(self, client: ChatClient, identity: object) -> None:
        self.client = client
        self._cache = JsonlCache(get_cache_directory() / "verdicts" / f"{compute_hash(identity)}.jsonl")

    async def grade_criteria(self, task: Task, answer: str) -> dict[str, bool]:
        # The answer is escaped as a JSON string. It cannot contain the result key, which is derived from its hash.
        key = f"verdict_{compute_hash(answer)[:8]}"
        request = PROMPTS.render_template("judge", task=task, answer=json.dumps(answer, ensure_ascii=False), key=key)
        if compute_hash(request) not in self._cache.entries:
            self._cache.write_entry(compute_hash(request), await self._request_results(request, key, task))
        return self._cache.entries[compute_hash(request)]

    async def _request_results(self, request: str, key: str, task: Task) -> dict[str, bool]:
        response_text = ""
        for _ in range(MAX_ATTEMPTS):
            try:
                # The seed is random, so that a rerun does not repeat an unparseable reply.
                reply = await self.client.generate_reply([create_user_message(request)], (), random.getrandbits(31))
            except ContextLengthError as error:
                raise JudgeParseError("The question and its rubric exceed the judge's context length.") from error
            if reply.cut_off:
                raise JudgeParseError(
                    f"The judge's reply was truncated at {reply.generated_tokens} tokens, reasoning included. "
                    "Raise judge.sampling.max_tokens."
                )
            response_text = reply.message.content
            results = parse_criterion_results(response_text, key, [criterion.id for criterion in task.rubric])
            if results is not None:
                return results
        raise JudgeParseError(f"The judge's reply contains no valid criterion results: {response_text[:300]!r}")


def parse_criterion_results(reply: str, key: str, criterion_ids: list[str]) -> dict[str, bool] | None:
    """Return the last JSON object under `key` in `reply`, or None unless it has 0 or 1 for all `criterion_ids`.

    A total that the judge reports is ignored.
    """
    json_objects = find_json_objects(reply, key)
    results = json_objects[-1][key] if json_objects else None
    if isinstance(results, dict) and all(
        results.get(criterion_id) in (0, 1, "0", "1") for criterion_id in criterion_ids
    ):
        return {criterion_id: results[criterion_id] in (1, "1") for criterion_id in criterion_ids}
    return None
