"""Loads data sets through the `datasets` library."""

from typing import Any


def load_dataset(*arguments: Any, **options: Any) -> Any:
    import datasets.config

    # By default, `datasets` reports each load to a remote download counter, even for a local file.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    return datasets.load_dataset(*arguments, **options)
