"""The base model's answers to general prompts. Training on them preserves general capabilities."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from ...core.concurrency import map_concurrently
from ...core.errors import ContextLengthError
from ...core.hashing import derive_seed
from ...environments.conversation import Conversation
from ...inference.clients.base import ChatClient
from ...models.chat.messages import create_user_message
from ...recipes.data import GeneralDataConfig
from ..public_data import get_dataset_identity, iter_general_prompts
from ..source import CorpusSource, GenerationStats, ModelRole


def generate_general_answers(
    client: ChatClient, prompts: Sequence[str], seed: int, filter_counts: Counter[str]
) -> list[Conversation]:
    async def generate_answer(prompt: str) -> Conversation | None:
        try:
            reply = await client.generate_reply([create_user_message(prompt)], (), derive_seed(seed, prompt))
        except ContextLengthError:
            filter_counts["prompt too long"] += 1
            return None
        is_complete = reply.message.content and not reply.cut_off
        filter_counts["kept" if is_complete else "cut off"] += 1
        return (
            Conversation(messages=[create_user_message(prompt), reply.message], kind="general") if is_complete else None
        )

    return list(filter(None, map_concurrently(generate_answer, prompts, client.concurrency, "general answers")))


@dataclass
class GeneralAnswerSource(CorpusSource):
    name = "tulu3"
    record_type = Conversation
    required_models = frozenset({ModelRole.POLICY})
    counts_toward_epoch = False
    is_general = True

    config: GeneralDataConfig
    location: str

    def get_cache_inputs(self) -> object:
        return self.config, get_dataset_identity(self.location), self.get_student_inputs()

    def generate_records(self, stats: GenerationStats) -> list[Conversation]:
        prompts = list(islice(iter_general_prompts("tulu3", self.location), self.config.prompts))
        client = self.models.create_student_client(None, self.config.max_tokens)
        answers = generate_general_answers(client, prompts, self.models.seed, stats.filter_counts)
        stats.flops = self.models.compute_flops(client.token_count)
        return answers

    def format_size_estimate(self) -> str:
        return f"up to {self.config.prompts:,}, written by the base model"
