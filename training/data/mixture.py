"""The order in which a stage trains on its examples."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ...core.errors import DataError
from ...recipes.stages import StageConfig, SupervisedConfig
from .tokenization import TokenizedDataset, count_supervised_tokens


@dataclass(frozen=True)
class BatchSchedule:
    steps: list[list[tuple[str, int]]]
    """The source and index of each example in each step."""
    actual_shares: dict[str, dict[str, float]]


def build_batch_schedule(sources: Mapping[str, TokenizedDataset], stage: StageConfig, seed: int) -> BatchSchedule:
    """Schedule the examples of `sources`, always sampling next from the source furthest below its share."""
    get_size = count_supervised_tokens if isinstance(stage, SupervisedConfig) else lambda _: 1
    sizes = {name: list(map(get_size, source.examples)) for name, source in sources.items()}
    shares = {name: source.share for name, source in sources.items()}
    if not shares:
        raise DataError("No source of this stage has an example to train on.")
    for name in shares:
        if not sum(sizes[name]):
            raise DataError(f"The source '{name}' has no example to train on. Set its share to 0, or raise max_tokens.")
    index_streams = {name: _iter_shuffled_indices(len(sizes[name]), f"{seed} {name}") for name in shares}
    epoch_sources = [name for name, source in sources.items() if not source.is_auxiliary] or list(shares)
    # An epoch ends when every source has been traversed once. A source with a larger share repeats until then.
    epoch_sizes = {name: stage.epochs * sum(sizes[name]) for name in epoch_sources}
    target_count = stage.max_steps * stage.batch_size if stage.max_steps else math.inf
    max_repeats = stage.max_repeats if isinstance(stage, SupervisedConfig) else None
    max_passes = max_repeats * math.ceil(stage.epochs) if max_repeats else math.inf
    scheduled_sizes, example_counts, order = Counter[str](), Counter[str](), []
    while len(order) < target_count and (
        stage.max_steps or any(scheduled_sizes[name] < epoch_size for name, epoch_size in epoch_sizes.items())
    ):
        open_names = [name for name in shares if example_counts[name] < max_passes * len(sizes[name])] or shares
        name = min(open_names, key=lambda name: scheduled_sizes[name] / shares[name])
        order.append((name, next(index_streams[name])))
        scheduled_sizes[name] += sizes[name][order[-1][1]]
        example_counts[name] += 1
    actual_shares = {
        name: {
            "share": scheduled_sizes[name] / scheduled_sizes.total(),
            "repeats": example_counts[name] / len(sizes[name]),
        }
        for name in shares
    }
    return BatchSchedule(
        [order[start : start + stage.batch_size] for start in range(0, len(order), stage.batch_size)], actual_shares
    )


def _iter_shuffled_indices(count: int, seed: str) -> Iterator[int]:
    rng = random.Random(seed)
    while True:
        yield from rng.sample(range(count), count)
