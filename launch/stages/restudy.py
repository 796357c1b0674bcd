"""The shares of new and replayed data in a re-study."""

from ...datagen.source import DataSource
from ...recipes.schema import RestudyConfig
from ..previous_run import PreviousRun


def split_replay_share(
    source: DataSource, share: float, previous_run: PreviousRun, config: RestudyConfig
) -> tuple[float, float]:
    """Return the new and the replayed part of `share`. The latter is `config.replay`, or all of a general source."""
    share *= source.get_restudy_scale(config)
    is_replayable = source.is_replayed and bool(previous_run.get_row_files(source.name))
    if source.requires_verified_replay:
        is_replayable = is_replayable and previous_run.has_verified_traces()
    replay_fraction = 0 if not is_replayable else 1 if source.is_general else config.replay
    return share * (1 - replay_fraction), share * replay_fraction
