import functools
import os

import pytest

# Tiny models gain nothing from threads, and lose much when the machine is busy.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def tiny_source(tmp_path_factory):
    """Gives the `ModelSource` of a family's tiny model."""
    from tiny_models import save_tiny_model

    return functools.cache(lambda family="llama": save_tiny_model(tmp_path_factory.mktemp(family), family))
