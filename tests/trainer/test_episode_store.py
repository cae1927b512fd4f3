import json
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from written_run import HOSTILE, config_of, episode

from weightloop.trainer.tracking import episodes as store
from weightloop.trainer.tracking.episodes import GROUPS_A_STEP, EpisodeFile, read_episodes
from weightloop.trainer.tracking.metrics import read_rows
from weightloop.verifiers.base import InputError

CONFIG = config_of(grpo={"token_target": 10, "step_reward": 0.25}, agent={"max_tokens": 400})


def row(step, progress=1.0, stage=2, kind="grpo", **metrics):
    return {"step": step, "stage": stage, "kind": kind, "progress": progress, **metrics}


def groups(count, size=4, **fields):
    return [episode(f"task{task}", float(attempt % 2), **fields) for task in range(count) for attempt in range(size)]


def test_each_part_of_the_reward_is_kept(tmp_path):
    attempts = [
        episode("a", 1.0, HOSTILE, ran=True, rewards={"style": 0.5, "brevity": None}, shaping=0.05),
        episode("a", 0.0, ran=False),
        episode("a", None),
    ]
    EpisodeFile(tmp_path, CONFIG, 0, 0).append(row(1, stage=1, kind="star"), attempts)
    EpisodeFile(tmp_path, CONFIG, 1, 1).append(row(2, multiplier=0.5), attempts)
    right, wrong, ungraded = read_episodes(tmp_path, stage=2)
    assert (right.turns[0].text, right.turns[0].observations) == (HOSTILE, [f"row of {HOSTILE}"])
    assert (right.score, right.step_scores, right.step_reward, right.token_charge) == (1, [1], 0.25, 0.5 * 5 / 10)
    assert (right.rewards, right.shaping) == ({"style": 0.5, "brevity": None}, 0.05)
    assert (wrong.score, wrong.step_reward, wrong.token_charge, wrong.attempt) == (0, 0, right.token_charge, 2)
    assert (ungraded.status, ungraded.score, ungraded.token_charge) == ("error", None, None)
    assert [(e.step, e.token_charge) for e in read_episodes(tmp_path)][:3] == [(1, None)] * 3


def test_a_step_keeps_whole_groups_chosen_from_all_of_its_tasks(tmp_path):
    file = EpisodeFile(tmp_path, CONFIG, 1, 0)
    for step in range(1, 41):
        file.append(row(step), groups(20))
    kept = Counter((e.step, e.task) for e in read_episodes(tmp_path))
    assert set(kept.values()) == {4}
    assert set(Counter(step for step, _ in kept).values()) == {GROUPS_A_STEP}
    assert len({task for _, task in kept}) == 20


def test_a_long_run_stays_within_its_size_and_is_sampled_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "RUN_BYTES", 400_000)
    batch = groups(8)
    for stage in (1, 2):
        file = EpisodeFile(tmp_path, CONFIG, stage - 1, 0)
        for step in range(1, 2001):
            file.append(row(2000 * (stage - 1) + step, step / 2000, stage), batch)
    assert 390_000 < sum(path.stat().st_size for path in tmp_path.rglob("*.jsonl")) <= 400_000
    tenths = Counter((e.step - 1) // 400 for e in read_episodes(tmp_path))
    assert len(tenths) == 10 and max(tenths.values()) < 2 * min(tenths.values())


def test_a_huge_text_keeps_its_start_and_its_end(tmp_path):
    EpisodeFile(tmp_path, CONFIG, 1, 0).append(row(1), [episode("a", text="first" + "x" * 5_000_000 + "last")])
    (text,) = (e.turns[0].text for e in read_episodes(tmp_path))
    assert text.startswith("first") and text.endswith("last") and "left out" in text and len(text) < 17_000


@settings(max_examples=40, derandomize=True, deadline=None)
@given(saved=st.integers(0, 6), lost=st.floats(0, 1))
def test_a_run_killed_at_any_byte_reads_and_resumes_to_the_same_file(tmp_path_factory, saved, lost):
    run = tmp_path_factory.mktemp("run")
    path, sizes = run / "episodes" / "02.jsonl", [0]

    def train(rows):
        file = EpisodeFile(run, CONFIG, 1, rows)
        for step in range(rows + 1, 7):
            file.append(row(step, step / 6), groups(10, 2))
            sizes.append(path.stat().st_size)

    train(0)
    whole, everything = path.read_bytes(), list(read_episodes(run))
    torn = whole[: len(whole) - int(lost * (len(whole) - sizes[saved]))]
    path.write_bytes(torn)
    assert list(read_episodes(run)) == everything[: 2 * torn.count(b"\n")]
    assert path.read_bytes() == torn
    train(saved)
    assert path.read_bytes() == whole


@pytest.mark.parametrize("line", [b"\0\0\0", b"\xff", b"[]", b"{}", b'{"step": null}'])
def test_a_damaged_line_is_named_and_does_not_stop_training(tmp_path, line):
    EpisodeFile(tmp_path, CONFIG, 1, 0).append(row(1), groups(1))
    with (tmp_path / "episodes" / "02.jsonl").open("ab") as file:
        file.write(line + b"\n")
    with pytest.raises(InputError, match=r"Line 2 of .*02\.jsonl is damaged"):
        list(read_episodes(tmp_path))
    EpisodeFile(tmp_path, CONFIG, 1, 2).append(row(3), groups(1))
    assert {e.step for e in read_episodes(tmp_path)} == {1, 3}


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "episodes").mkdir()
    (tmp_path / "episodes" / "01.jsonl").write_text(json.dumps({"format": 2, "step": 1}) + "\n")
    with pytest.raises(InputError, match="needs a newer weightloop"):
        list(read_episodes(tmp_path))


def test_a_real_run_keeps_the_episodes_behind_its_metrics(toy_run):
    run = Path(toy_run.run)
    kept, rows = list(read_episodes(run)), list(read_rows(run / "metrics.jsonl"))
    assert {e.step for e in kept} == {row["step"] for row in rows if "solved" in row or "episodes" in row}
    whole = [row for row in rows if row.get("episodes") == GROUPS_A_STEP * kept[-1].attempts]
    assert whole
    for row in whole:
        step = [e for e in kept if e.step == row["step"]]
        assert fmean(e.score for e in step) == pytest.approx(row["reward"])
        assert fmean(e.tokens for e in step) == pytest.approx(row["episode_tokens"])
