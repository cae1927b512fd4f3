import json
import math
import re
import shutil
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner
from written_run import (
    HOSTILE,
    SHOWN,
    add_checkpoint,
    add_metrics,
    add_scores,
    config_of,
    episode,
    probe,
    start_run,
    write_full_run,
)

from weightloop.trainer.cli import app
from weightloop.trainer.report.comparison import compare_on_test
from weightloop.trainer.report.curves import History, charts
from weightloop.trainer.report.page import write_report
from weightloop.trainer.report.tree import lay_out
from weightloop.trainer.tracking.episodes import EpisodeFile
from weightloop.trainer.tracking.text import printable
from weightloop.verifiers.base import InputError


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def listed(*arguments):
    return [json.loads(line) for line in cli("episodes", *arguments, "--json").splitlines()]


def passes(count, of=100):
    return [1] * count + [0] * (of - count)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder = write_full_run(tmp_path_factory.mktemp("full"))
    for stage in (1, 2):
        file = EpisodeFile(folder.path, config_of(grpo={"token_target": 10}), stage - 1, 0)
        for step in (2 * stage - 1, 2 * stage):
            row = {"step": step, "stage": stage, "kind": "grpo", "progress": 1, "multiplier": 0.5}
            right = episode("ab", 1.0, "Straße", ran=True, rewards={"style": 0.75}, shaping=0.075)
            file.append(row, [right, episode("ab", 0.0, f"{HOSTILE}\nPASSED  stage 9"), episode("cd", None)])
    return folder


@pytest.mark.parametrize(
    ("before", "after", "headline"),
    [
        ({"": passes(20)}, {"": passes(60)}, "Training made the agent better"),
        ({"": passes(20)}, {"": passes(21)}, "The test does not confirm the gain that the gate found"),
        ({"": passes(60)}, {"": passes(20)}, "The accepted checkpoint did worse on the test tasks"),
        (
            {"a": passes(0), "b": passes(60)},
            {"a": passes(90), "b": passes(30)},
            "Training made the agent better overall, but worse on some tasks",
        ),
        ({"": [None] * 100}, {"": passes(100)}, "The test does not confirm the gain that the gate found"),
    ],
)
def test_the_verdict_follows_the_test_split_and_not_the_gate(tmp_path, before, after, headline):
    folder = start_run(tmp_path, stages=["star"])
    add_checkpoint(folder, "accepted")
    add_scores(folder, "base", before)
    add_scores(folder, "01-star", after)
    report = write_report(tmp_path)
    assert (report.headline, report.finished) == (headline, True)
    assert ("100 test tasks could not be graded" in report.verdict) == (None in before.get("", []))


def test_a_run_has_a_true_report_at_every_point_of_its_life(tmp_path):
    folder, out = start_run(tmp_path / "run"), tmp_path / "new" / "page.html"

    def said():
        files = files_of(folder)
        report = write_report(folder.path, out)
        assert files_of(folder) == files and report.headline in out.read_text()
        return f"{report.finished}. {report.headline}. {report.verdict}"

    assert said().startswith("False. This run has not finished. 0 of its 2 stages")
    folder.metrics_path.write_text('{"step": 1, "stage": 1, "kind": "star", "loss": 0.375}\n{"step": 2, "loss": 0.87')
    assert "accepted nothing" in said()
    assert "0.375" in out.read_text() and "0.87" not in re.sub(r"<[^>]*>", "", out.read_text())
    add_checkpoint(folder, "accepted", probes=[probe("knowledge", 0, 0, "uninformative")])
    assert "1 of its 2 stages is done. So far the gate has accepted 01-star. No check for forgetting" in said()
    add_checkpoint(folder, "rejected")
    add_scores(folder, "base", {"": passes(20)})
    assert said().startswith("False. A checkpoint was accepted, and has no test result yet")
    add_scores(folder, "01-star", {"": passes(70)}, precision="bfloat16")
    assert said().startswith("False."), "scores at two precisions must not be paired"
    add_scores(folder, "base", {"": passes(25)}, precision="bfloat16")
    assert "01-star scores 70.0%, against 25.0% at the start" in said()


def test_a_run_that_accepted_nothing_claims_nothing(tmp_path):
    folder = start_run(tmp_path)
    add_checkpoint(folder, "inconclusive")
    add_checkpoint(folder, "rejected")
    add_scores(folder, "base", {"a": passes(20), "b": passes(40)})
    report = json.loads(cli("report", tmp_path, "--json"))
    assert report["headline"] == "No improvement was proven, so nothing was accepted"
    assert "The start scores 30.0% on 200 test tasks" in report["verdict"]
    assert "fixed" not in (tmp_path / "report.html").read_text().lower()


def test_an_error_of_ours_neither_fixes_nor_breaks(tmp_path):
    folder = start_run(tmp_path, stages=["star"])
    add_checkpoint(folder, "accepted")
    add_scores(folder, "base", {"": [None, 1, 0, 1, 0.5]})
    add_scores(folder, "01-star", {"": [1, None, 1, 0, 0.9]})
    test = compare_on_test(folder, folder.latest())
    assert [[old.task for old, _ in changes.examples] for changes in (test.fixed, test.broken)] == [["0-2"], ["0-3"]]


def test_bad_input_is_named_and_no_other_file_is_overwritten(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        write_report(tmp_path)
    folder = start_run(tmp_path)
    for out in (folder.manifest_path, tmp_path):
        with pytest.raises(InputError, match="is not an HTML file"):
            write_report(tmp_path, out)
    folder.metrics_path.write_text('{"step": 1}\n{"ste\n{"step": 3}\n')
    with pytest.raises(InputError, match=r"Line 2 of .*metrics\.jsonl is damaged"):
        write_report(tmp_path)


def test_the_page_does_not_grow_with_the_steps_and_keeps_a_lone_spike(tmp_path):
    folder, sizes = start_run(tmp_path), []
    for steps in (640, 20_000):
        add_metrics(folder, steps)
        write_report(tmp_path)
        sizes.append((tmp_path / "report.html").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0] < 120_000
    (chart,) = charts(History({"step": n, "sampler_gap": float(n == 77_777)} for n in range(1, 100_001)), {})
    (spike,) = re.findall(r"([\d.]+),0\b", chart.lines[0].spread)
    assert float(spike) == pytest.approx(77.8, abs=0.4) and chart.levels[-1] == (0, "1")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.floats() | st.floats(-3, 3), min_size=1, max_size=30))
def test_any_numbers_are_drawn_inside_the_chart_or_counted(losses):
    found = charts(History({"step": step, "loss": loss} for step, loss in enumerate([0.0, *losses], 1)), {})
    (chart,) = found
    numbers = [float(number) for number in re.split("[M, ]", chart.lines[0].path) if number]
    assert all(0 <= number <= 100 for number in numbers) and 2 <= len(chart.levels) <= 7
    assert ("Not finite" in chart.note) >= any(not math.isfinite(loss) for loss in losses)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 100), max_size=12))
def test_following_a_lane_upwards_leads_to_the_parent(choices):
    parents = [(f"c{n}", f"c{choice % (n + 1) - 1}" if choice % (n + 1) else None) for n, choice in enumerate(choices)]
    nodes = lay_out(parents)
    for row, (_, parent) in enumerate(parents, 1):
        lane, above = nodes[row].parent_lane, row - 1
        while nodes[above].lane != lane:
            assert lane in nodes[above].passing
            above -= 1
        assert nodes[above].name == (parent or "start") and nodes[above].has_children


def test_a_folder_of_a_parent_may_have_been_deleted(tmp_path):
    folder = write_full_run(tmp_path, steps=6)
    shutil.rmtree(tmp_path / "checkpoints" / "02-grpo")
    assert write_report(folder.path).headline == "Training made the agent better"


def test_neither_command_loads_torch(full, tmp_path):
    script = (
        "import sys; from weightloop.trainer.cli import app\n"
        "app(['episodes', sys.argv[1]], standalone_mode=False)\n"
        "assert 'scipy' not in sys.modules\n"
        "app(['report', sys.argv[1], '--out', sys.argv[2]], standalone_mode=False)\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", script, full.path, tmp_path / "page.html"], check=True)
    assert (tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ("", 12),
        ("--stage 2", 6),
        ("--step 3 --status failed", 1),
        ("--stage 1 --step 3", 0),
        ("--status error", 4),
        ("--task a", 8),
        ("--text STRASSE", 4),
        ("--split test", 20),
        ("--split test --limit 0 --source math", 40),
        ("--split test --limit 0 --status fixed", 64),
        ("--split test --status broken", 3),
        ("--split test --limit 0 --status passed --checkpoint start", 30),
        ("--split test --limit 0 --status passed --checkpoint latest", 91),
    ],
)
def test_episodes_are_filtered(full, filters, count):
    assert len(listed(full.path, *filters.split())) == count


def test_a_limit_keeps_the_newest_and_says_how_many_there_are(full):
    assert [found["step"] for found in listed(full.path, "--limit", 4)] == [3, 4, 4, 4]
    assert "The last 4 of 12 that match" in cli("episodes", full.path, "--limit", 4)


def test_episodes_show_each_part_of_the_reward_and_text_as_text(full):
    text = cli("episodes", full.path, "--step", 1)
    assert "score 1, steps +0.1 (turns scored 1), token charge -0.25, shaping +0.075, style 0.75; 5 tokens" in text
    assert SHOWN in text and "no score" in text
    assert sorted(re.findall(r"^[A-Z]+(?=  )", text, re.MULTILINE)) == ["ERROR", "FAILED", "PASSED"]
    raw = cli("episodes", full.path, "--step", 1, "--status", "failed", "--json")
    assert raw.isascii() and raw[:-1].isprintable() and json.loads(raw)["turns"][0]["text"].startswith(HOSTILE)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ("--status fixed", "need --split test"),
        ("--split test --step 1", "for training episodes"),
        ("--split test --checkpoint 02-grpo", "no results on the test split for 02-grpo"),
        ("--split test --checkpoint best", "has no checkpoint `best`"),
        ("--split gate", "no results on the gate split"),
    ],
)
def test_filters_that_cannot_match_are_explained(full, filters, message):
    with pytest.raises(InputError, match=message):
        cli("episodes", full.path, *filters.split())


def test_no_control_character_of_any_kind_is_left():
    left = printable("".join(map(chr, range(0x10000))))
    reordering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    assert {c for c in left if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")} == {"\n", "\t"}
    assert not [c for c in left if unicodedata.bidirectional(c) in reordering or c in "\u200e\u200f\u061c"]
