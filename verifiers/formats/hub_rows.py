"""Hugging Face data sets, by name. Importing this loads `datasets`."""

import re
from collections.abc import Iterator

from datasets import Dataset, load_dataset_builder

from ..base import InputError
from ..text import excerpt
from .arrow_records import arrow_records
from .limits import Record, require_rows, require_size

_NAME = re.compile(r"hf:(?P<name>[^:]+/[^:/]+)(?::(?P<config>[^:/]+))?/(?P<split>[^/]+)")


def hub_rows(source: str) -> Iterator[tuple[str, Record]]:
    """Origins count rows, from 1."""
    parts = _NAME.fullmatch(source)
    if not parts:
        raise InputError(
            f"{source}: name a data set as hf:OWNER/NAME[:CONFIG]/SPLIT, as in hf:openai/gsm8k:main/train."
        )
    try:
        dataset = _load(source, *parts.groups())
    except InputError:
        raise
    except Exception as error:  # The library's errors share no base class.
        cause = excerpt(str(error.__cause__ or error), 400).rstrip(".")
        raise InputError(f"{source}: {cause}. Check the name, config and split, and your Hub login.") from None
    require_rows(source, len(dataset))
    require_size(source, dataset.data.nbytes)
    for number, record in enumerate(arrow_records(dataset.data.table), 1):
        yield f"{source}:{number}", record


def _load(source: str, name: str, config: str | None, split: str) -> Dataset:
    builder = load_dataset_builder(name, config)
    # Where the data set's card states its size, the refusal comes before the download.
    if stated := (builder.info.splits or {}).get(split):
        require_size(source, stated.num_bytes or 0)
    builder.download_and_prepare()
    dataset = builder.as_dataset(split)
    assert isinstance(dataset, Dataset)
    return dataset
