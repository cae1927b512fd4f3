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


@pytest.fixture(scope="session")
def toy_job(tmp_path_factory):
    """The path of the toy job's config."""
    from toy import write_toy_job

    return write_toy_job(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_run(toy_job, tmp_path_factory):
    """The summary of one unbroken run of the toy job. Tests must not change its folder."""
    from weightloop.trainer import evolve, load_config

    return evolve(load_config(toy_job), tmp_path_factory.mktemp("toy_run") / "run", progress=False)


@pytest.fixture(autouse=True)
def _private_cache(tmp_path_factory, monkeypatch):
    """Keeps the quick start's files out of the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
