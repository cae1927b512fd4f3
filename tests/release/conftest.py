import shutil

import pytest
from serving_support import lineage  # noqa: F401
from tiny_models import new_learner, random_adapter


@pytest.fixture(scope="session")
def adapters(tiny_source):
    learner = new_learner(tiny_source())
    return [random_adapter(learner, seed) for seed in range(4)]


@pytest.fixture
def run_copy(lineage, tmp_path):  # noqa: F811
    return shutil.copytree(lineage.path, tmp_path / "run")
