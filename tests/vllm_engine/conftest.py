import pytest
from tiny_models import new_learner, random_adapter
from vllm_support import live_vllm, vllm_settings, vllm_source  # noqa: F401


@pytest.fixture(scope="session")
def adapters(vllm_source):  # noqa: F811
    learner = new_learner(vllm_source)
    return [random_adapter(learner, seed) for seed in range(5)]
