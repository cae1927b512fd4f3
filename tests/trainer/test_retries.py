from types import SimpleNamespace

import pytest
from made_runs import add_checkpoint, make_run
from tiny_models import new_learner, random_adapter

from weightloop.trainer.continuing.beginning import _retries
from weightloop.trainer.continuing.kept_tasks import kept_of
from weightloop.verifiers.task import Task


@pytest.mark.parametrize(
    ("decisions", "retries"), [(["inconclusive", "accepted"], 0), (["accepted", "inconclusive"], 1)]
)
def test_a_stage_that_failed_to_beat_its_own_runs_checkpoint_counts(tiny_source, tmp_path, decisions, retries):
    run, adapter = make_run(tmp_path / "run", tiny_source().name), random_adapter(new_learner(tiny_source()))
    for decision in decisions:
        add_checkpoint(run, adapter, decision)
    splits = {"train": [], "gate": [Task("a", "a", [{"role": "user", "content": "a"}], "")], "test": []}
    assert _retries(run, SimpleNamespace(splits=splits), {1: kept_of(splits)}) == retries
