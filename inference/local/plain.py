"""Generation on the plain path, where transformers' `generate` manages the cache of any architecture."""

import random
from collections.abc import Callable, Generator
from queue import SimpleQueue
from threading import Thread

import torch
from torch import Tensor
from transformers import LogitsProcessorList, PreTrainedModel

from ...models.modules import disable_dropout
from ..generation import GenerationChunk, GenerationRequest
from .sampler import gather_logprobs, sample_tokens


def iter_plain_chunks(
    model: PreTrainedModel, request: GenerationRequest, is_streaming: bool
) -> Generator[GenerationChunk]:
    """Yield the output of `request`: one chunk per token if `is_streaming`, and otherwise a single chunk."""
    if is_streaming:
        yield from _stream_chunks(model, request)
        return
    chunks: list[GenerationChunk] = []
    _generate_tokens(model, request, chunks.append)
    logprobs = [logprob for chunk in chunks for logprob in chunk.logprobs or ()] if request.return_logprobs else None
    yield GenerationChunk([id_ for chunk in chunks for id_ in chunk.token_ids], logprobs, chunks[-1].finish_reason)


class _GenerationAborted(Exception):
    """Unwinds `generate` when the consumer of a stream has closed it."""


def _stream_chunks(model: PreTrainedModel, request: GenerationRequest) -> Generator[GenerationChunk]:
    """`generate` only has callbacks, so it runs in a thread. That thread is blocked while this generator is paused."""
    outputs: SimpleQueue[GenerationChunk | Exception] = SimpleQueue()
    resume_signals: SimpleQueue[bool] = SimpleQueue()

    def send_chunk(chunk: GenerationChunk) -> None:
        outputs.put(chunk)
        if not resume_signals.get():
            raise _GenerationAborted

    def run_generation() -> None:
        try:
            _generate_tokens(model, request, send_chunk)
        except Exception as error:
            outputs.put(error)

    thread = Thread(target=run_generation, daemon=True)
    thread.start()
    try:
        while True:
            if isinstance(output := outputs.get(), Exception):
                raise output
            yield output
            if output.finish_reason:
                return
            resume_signals.put(True)
    finally:
        resume_signals.put(False)
        thread.join()


def _generate_tokens(
    model: PreTrainedModel, request: GenerationRequest, on_token: Callable[[GenerationChunk], None]
) -> None:
    rng, output_ids = random.Random(request.seed), []

    def force_sampled_token(input_ids: Tensor, scores: Tensor) -> Tensor:
        """Leave only the token that `sample_tokens` picks, so that both paths sample alike from one seed."""
        # `sample_tokens` applies penalties in place.
        raw_scores = scores.clone() if request.return_logprobs else None
        (token_id,) = sample_tokens(scores, request.sampling, [output_ids], [rng.random()])
        if not request.is_finished(output_ids):
            output_ids.append(token_id)
            logprobs = None if raw_scores is None else gather_logprobs(raw_scores, [token_id])
            finish_reason = request.get_finish_reason(output_ids) if request.is_finished(output_ids) else None
            on_token(GenerationChunk([token_id], logprobs, finish_reason))
        forced_scores = torch.full_like(scores, -torch.inf)
        forced_scores[0, token_id] = 0
        return forced_scores

    ids = torch.tensor([request.ids], device=model.device)
    with disable_dropout(model):
        model.generate(  # pyright: ignore[reportCallIssue]
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            logits_processor=LogitsProcessorList([force_sampled_token]),
            do_sample=False,
            use_cache=True,
            max_new_tokens=request.sampling.max_tokens,
            eos_token_id=sorted(request.stop_token_ids) or None,
            pad_token_id=min(request.stop_token_ids, default=None),
            # The caller has gathered ZeRO-3's weights, and ranks make different numbers of calls.
            synced_gpus=False,
        )
    if not request.is_finished(output_ids):
        on_token(GenerationChunk([], [] if request.return_logprobs else None, "length"))
