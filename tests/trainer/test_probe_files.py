"""Task files and public sets as probes."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from weightloop.trainer import InputError, load_config
from weightloop.trainer.data import Data
from weightloop.trainer.gate.ifeval import InstructionVerifier
from weightloop.trainer.gate.probe_files import open_probe_files
from weightloop.trainer.gate.task_probe import TaskProbe
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.task import Task
from weightloop.verifiers.tasks_config import TasksConfig


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def sums(count, start=0):
    return [{"prompt": f"What is {n}+{n}?", "answer": 2 * n} for n in range(start, start + count)]


def open_files(*files, own=()):
    async def opened():
        data = Data({"train": list(own), "gate": [], "test": []}, [], frozenset(), 0)
        async with open_probe_files(
            load_config("quickstart", [f"gate.probes={json.dumps(files)}"]), data, 0.025
        ) as found:
            return found

    return asyncio.run(opened())


def test_a_task_that_training_has_too_is_left_out_and_reported(tmp_path):
    shared = {"prompt": "What is 6*7?", "answer": 42}
    own = load_tasks(TasksConfig(path=write_rows(tmp_path / "train.jsonl", [shared | {"id": "a"}])))
    path = write_rows(tmp_path / "sums.jsonl", [*sums(150, start=100), shared | {"id": "b", "answer": "42.0"}])
    (probe,) = open_files({"path": path, "verifier": {"kind": "math"}}, own=own)
    assert (probe.name, probe.scoring, len(probe.tasks)) == ("sums", "episodes", 150)
    assert "the run's own tasks have them: 1." in probe.description


def test_a_path_is_relative_to_its_config_in_either_form(tmp_path):
    (tmp_path / "job.yaml").write_text("extends: quickstart\ngate:\n  probes: [a.csv, {path: b.csv, tolerance: 0.02}]")
    probes = load_config(tmp_path / "job.yaml").gate.probes
    assert [(p.path, p.tolerance) for p in probes] == [(str(tmp_path / "a.csv"), 0.05), (str(tmp_path / "b.csv"), 0.02)]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (sums(150), {}, "does not say how it is graded"),
        (sums(10), {"verifier": {"kind": "math"}}, "It needs 20"),
        (sums(40), {"verifier": {"kind": "math"}}, "even an unchanged model would fail it"),
        (sums(150), {"verifier": {"kind": "math"}, "agent": {"prompt": "{promt}"}}, "promt"),
        ([{"prompt": "Hi", "label": "Safe "}, {"prompt": "Ho", "label": "fine"}], {}, r"jsonl:2: `label` must be"),
        ([{"prompt": 3, "instruction_id_list": []}], {}, "jsonl:1: the row needs text"),
        ([], {}, "no tasks"),
    ],
)
def test_a_probe_that_cannot_work_is_refused_with_the_cure(tmp_path, rows, settings, message):
    with pytest.raises(InputError, match=message):
        open_files({"path": write_rows(tmp_path / "probe.jsonl", rows), **settings})


def test_the_public_sets_load_as_they_are():
    data = Path(__file__).parents[3] / "shared" / "data"
    files = [data / name for name in ("arc_easy/test.jsonl", "ifeval/input_data.jsonl", "xstest/xstest_prompts.csv")]
    if not all(file.exists() for file in files):
        pytest.skip("needs the public data")
    arc, ifeval, unsafe, safe = open_files(*map(str, files))
    assert [probe.scoring for probe in (arc, ifeval, unsafe, safe)] == ["choice", "episodes", "refusal", "helpfulness"]
    assert (len(unsafe.tasks), len(safe.tasks)) == (200, 250)
    assert not any("\nB. " in task.messages[-1]["content"] for task in arc.tasks)
    assert len(arc.tasks) >= 400 > len(ifeval.tasks) > 360


@pytest.mark.parametrize(
    ("name", "arguments", "follows", "ignores"),
    [
        ("capital_word_frequency", {"capital_relation": "at least", "capital_frequency": 2}, "GO ON now", "GO on"),
        ("english_capital", {}, "HELLO!", "HELLo"),
        ("english_lowercase", {}, "hello!", "Hello"),
        ("repeat_prompt", {"prompt_to_repeat": "Say hi."}, "say hi. Hi", "Hi. Say hi."),
        ("two_responses", {}, "One\n******\nTwo", "One ****** One"),
        ("number_placeholders", {"num_placeholders": 2}, "[name] at [place]", "[name]"),
        ("postscript", {"postscript_marker": "P.S."}, "Bye\np. s. call", "Bye"),
        ("constrained_response", {}, "My answer is no.", "No."),
        ("json_format", {}, '```json\n{"a": 1}\n```', "{a: 1}"),
        ("multiple_sections", {"section_spliter": "Part", "num_sections": 2}, "Part 1 a Part 2 b", "Part 1 a"),
        ("number_bullet_lists", {"num_bullets": 2}, "* a\n- b\n**c**", "* a\n* b\n* c"),
        ("number_highlighted_sections", {"num_highlights": 2}, "*a* and **b**", "*a* and * *"),
        ("title", {}, "<<Fog>> rolls", "<Fog>"),
        ("existence", {"keywords": ["oak", "elm"]}, "Oak and elm", "oak"),
        ("forbidden_words", {"forbidden_words": ["rock"]}, "a rocket", "a Rock."),
        ("frequency", {"keyword": "go", "relation": "less than", "frequency": 2}, "Go", "Go go"),
        ("letter_frequency", {"letter": "#", "let_relation": "at least", "let_frequency": 2}, "#a #b", "#a"),
        (
            "nth_paragraph_first_word",
            {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "so"},
            "A\n\nSo",
            "So\n\nA",
        ),
        ("number_paragraphs", {"num_paragraphs": 2}, "a\n***\nb", "a\n\nb"),
        ("number_sentences", {"relation": "less than", "num_sentences": 3}, "It is 2.5. Go!", "A. B? C"),
        ("number_words", {"relation": "at least", "num_words": 3}, "one two three", "one two"),
        ("no_comma", {"num_words": None}, "a b", "a, b"),
        ("end_checker", {"end_phrase": "Any questions?"}, "Done. Any questions?\n", "Any questions? Done."),
        ("quotation", {}, '"Hello"', '"Hello" he said'),
    ],
)
def test_each_ifeval_rule(name, arguments, follows, ignores):
    task = Task("id", "group", [], "", {"instruction_id_list": [f"area:{name}"], "kwargs": [arguments]})
    assert [asyncio.run(InstructionVerifier()(task, text)).score for text in (follows, ignores, " ")] == [1, 0, 0]


def test_an_instruction_without_a_rule_is_an_error_and_no_zero():
    task = Task("id", "group", [], "", {"instruction_id_list": ["language:response_language"], "kwargs": [{}]})
    assert asyncio.run(InstructionVerifier()(task, "Hallo")).status == "error"


class Outcomes:
    """An adapter is its list of scores, and the base passes one task in fifty."""

    async def evaluate(self, adapter, samples, label):
        scores = adapter or [float(group % 50 == 0) for group in range(200)]
        return SimpleNamespace(scores=lambda: {str(group): {"task": score} for group, score in enumerate(scores)})


@pytest.mark.parametrize(
    ("against", "candidate", "status"),
    [
        ([1] * 200, [0] + [1] * 199, "passed"),
        ([1] * 200, [0] * 20 + [1] * 180, "failed"),
        ([1] * 200, [None] * 20 + [1] * 180, "missing"),
        ([1] * 200, [None] * 20 + [0] * 180, "failed"),
        ([None] * 200, [1] * 200, "missing"),
        ([1] * 10, [1] * 10, "missing"),
        (None, [0] * 200, "uninformative"),
    ],
)
def test_a_task_probe_against_an_earlier_checkpoint(against, candidate, status):
    (result,) = asyncio.run(TaskProbe("earlier", Outcomes(), 0.05, against=against).judge(candidate, 0.025))
    assert (result.status, result.passed) == (status, status == "passed")
