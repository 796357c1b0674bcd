from collections import Counter
from itertools import islice

import pytest

from studyhall.datagen import public_data
from studyhall.datagen.public_data import iter_general_prompts

SHARD_COUNT, SHARD_ROWS = 6, 2000


@pytest.fixture(scope="module")
def sharded_dataset(tmp_path_factory):
    """Return the path of a sorted dataset in the hub's layout, with one row group per shard."""
    import pyarrow
    import pyarrow.parquet

    directory = tmp_path_factory.mktemp("dataset")
    for shard in range(SHARD_COUNT):
        table = pyarrow.table({"prompt": [f"{shard} {row}" for row in range(SHARD_ROWS)]})
        pyarrow.parquet.write_table(table, directory / f"train-{shard:05}-of-{SHARD_COUNT:05}.parquet")
    return str(directory)


def test_a_sample_covers_the_whole_length_of_every_shard_and_is_cached(sharded_dataset, monkeypatch):
    monkeypatch.setattr(public_data, "SAMPLE_SIZE", 1500)
    sample = list(islice(iter_general_prompts("tulu3", sharded_dataset), 1200))
    quarter_counts = Counter((shard, 4 * int(row) // SHARD_ROWS) for shard, row in map(str.split, sample))
    assert len(quarter_counts) == 4 * SHARD_COUNT
    assert 25 < min(quarter_counts.values()) <= max(quarter_counts.values()) < 75
    monkeypatch.delattr(public_data, "load_dataset")
    assert list(islice(iter_general_prompts("tulu3", sharded_dataset), 1200)) == sample


def test_a_consumer_can_read_past_the_sample_size(sharded_dataset, monkeypatch):
    monkeypatch.setattr(public_data, "SAMPLE_SIZE", 4000)
    prompts = [
        prompt for held_out in (False, True) for prompt in iter_general_prompts("tulu3", sharded_dataset, held_out)
    ]
    assert len(prompts) == len(set(prompts)) == SHARD_COUNT * SHARD_ROWS
