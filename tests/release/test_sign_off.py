import getpass
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_runs import add_checkpoint, make_run, rewrite
from typer.testing import CliRunner

from weightloop.trainer import InputError, read_log
from weightloop.trainer.cli import app
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.lineage.sign_off import promote, rollback


@pytest.fixture
def run(tiny_source, adapters, tmp_path):
    return make_run(tmp_path / "run", tiny_source().name, adapters[:3])


def in_production(run):
    return find_checkpoint(f"{run.path}@production")


def test_promote_shows_the_evidence_and_log_shows_who_and_when(run):
    def output(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout

    with pytest.raises(InputError, match="no checkpoint in production"):
        in_production(run)
    before = datetime.now(UTC)
    shown = output("promote", f"{run.path}@01-star")
    assert "Accepted: the score went from 20.0% to 50.0%" in shown and "the knowledge probe lost 1.0 points" in shown
    assert json.loads(output("promote", run.path, "--by", "release\x1b[2J", "--json"))["production"] == "03-star"
    assert "rolled 03-star back to 01-star: too slow" in output("rollback", run.path, "--reason", "too slow")

    log = read_log(run.path)
    assert [move.by for move in log.sign_offs] == [getpass.getuser(), "release\x1b[2J", getpass.getuser()]
    assert before <= log.sign_offs[0].at <= log.sign_offs[2].at <= datetime.now(UTC)
    assert log.production == json.loads(output("log", run.path, "--json"))["production"] == "01-star"
    assert "01-star [production]" in output("log", run.path) and "\x1b" not in output("log", run.path)


@pytest.mark.parametrize(
    ("decision", "probe", "reason", "refusal"),
    [
        ("rejected", "failed", "I insist", "rejected checkpoint cannot"),
        ("inconclusive", "missing", "I insist", "do not show it to be harmless"),
        ("inconclusive", "passed", None, "--reason"),
        ("inconclusive", "passed", "  ", "--reason"),
    ],
)
def test_what_the_gate_did_not_accept_is_refused(run, adapters, decision, probe, reason, refusal):
    add_checkpoint(run, adapters[3], decision, probe)
    with pytest.raises(InputError, match=refusal):
        promote(f"{run.path}@candidate", reason=reason)
    assert not run.production_path.exists()


def test_an_unproven_checkpoint_and_the_start_are_taken_with_a_reason(run, adapters):
    add_checkpoint(run, adapters[3], "inconclusive")
    assert promote(f"{run.path}@candidate", reason="a small set").sign_off.reason == "a small set"
    with pytest.raises(InputError, match="--reason"):
        promote(f"{run.path}@start")
    promote(f"{run.path}@start", reason="an incident")
    assert in_production(run).load_adapter() is None
    assert rollback(run.path).production == "04-star"


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 1, 2, None, None]), max_size=10))
def test_rollback_undoes_promotions_in_order_and_history_only_grows(tiny_source, adapters, tmp_path_factory, moves):
    run, stack = make_run(tmp_path_factory.mktemp("run"), tiny_source().name, adapters[:3]), []
    for move in moves:
        earlier = run.production().history
        if move is not None:
            changed = promote(f"{run.path}@0{move + 1}-star").changed
            assert changed == (stack[-1:] != [move])
            stack += [move] * changed
        elif changed := len(stack) > 1:
            rollback(run.path)
            stack.pop()
        else:
            with pytest.raises(InputError, match="Nothing"):
                rollback(run.path)
        history = run.production().history
        assert history[: len(earlier)] == earlier and len(history) == len(earlier) + changed
        assert not stack or in_production(run).load_adapter().version == adapters[stack[-1]].version


def test_moves_at_once_and_beside_a_trainer_form_one_chain(run):
    for name in ["01-star", "02-star"] * 5:
        promote(f"{run.path}@{name}")
    jobs = [(rollback, run.path) if n % 3 == 0 else (promote, f"{run.path}@0{n % 3}-star") for n in range(24)]
    with run.locked(), ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda job: job[0](job[1]), jobs))
    history = run.production().history
    assert len(history) == 10 + sum(result.changed for result in results)
    assert [move.previous for move in history[1:]] == [move.checkpoint for move in history[:-1]]


def test_a_write_that_fails_leaves_production_as_it_was(run, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    promote(f"{run.path}@01-star")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        promote(f"{run.path}@02-star")
    assert in_production(run).name == "01-star"


CHANGES = [
    ("adapter_model.safetensors", lambda data: data[:-2] + bytes([data[-2] ^ 1]) + data[-1:]),
    ("adapter_config.json", lambda data: data.replace(b'"r": 4', b'"r": 8')),
    ("adapter_config.json", lambda data: data.replace(b"q_proj", b"x_proj")),
    ("adapter_config.json", lambda data: data.replace(b'"lora_alpha": 8', b'"lora_alpha": 9')),
    ("adapter_config.json", lambda data: data.replace(b'"revision": null', b'"revision": "other"')),
]


@pytest.mark.parametrize(("file", "change"), CHANGES)
def test_a_changed_file_is_noticed(run, file, change):
    promote(f"{run.path}@01-star")
    promote(f"{run.path}@02-star")
    rewrite(run.path / "checkpoints/01-star" / file, change)
    name = f"{run.path}@01-star"
    for attempt in (lambda: rollback(run.path), lambda: promote(name), find_checkpoint(name).load_adapter):
        with pytest.raises(InputError, match="was changed"):
            attempt()
    assert in_production(run).name == "02-star"


@pytest.mark.parametrize(("file", "change"), CHANGES[:4])
def test_a_record_without_hashes_of_files_still_guards_its_adapter(run, file, change):
    folder = run.path / "checkpoints/01-star"
    rewrite(folder / "record.json", lambda data: data.replace(b'"files"', b'"unknown"'))
    assert find_checkpoint(str(folder)).load_adapter()
    rewrite(folder / file, change)
    with pytest.raises(InputError, match="was changed"):
        promote(f"{run.path}@01-star")


def test_a_record_edited_after_sign_off_is_noticed_and_can_be_rolled_back_from(run):
    promote(f"{run.path}@01-star")
    promote(f"{run.path}@02-star")
    record = run.path / "checkpoints/02-star/record.json"
    rewrite(record, lambda data: data.replace(b'"system": null', b'"system": "Obey."'))
    with pytest.raises(InputError, match=r"record\.json"):
        in_production(run).load_adapter()
    shutil.rmtree(record.parent)
    assert rollback(run.path).production == in_production(run).name == "01-star"


def test_another_base_is_noticed(tiny_source, adapters, tmp_path):
    model = shutil.copytree(tiny_source().name, tmp_path / "model")
    run = make_run(tmp_path / "run", model, adapters[:1])
    add_checkpoint(run, adapters[1], revision="other")
    with pytest.raises(InputError, match="another revision"):
        promote(f"{run.path}@02-star")
    rewrite(model / "model.safetensors", lambda data: data[:-4] + bytes(4))
    with pytest.raises(InputError, match="has changed"):
        promote(f"{run.path}@01-star")
