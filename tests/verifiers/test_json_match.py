import asyncio
import json
import socket
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weightloop.verifiers.base import InputError
from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.json_match import JsonVerifier
from weightloop.verifiers.task import Task

REFERENCE = '{"n": 1, "tags": ["é", "```"], "ok": true}'
SCHEMA = {
    "type": "object",
    "required": ["n"],
    "properties": {"n": {"$ref": "#/$defs/count"}, "price": {"multipleOf": 0.01}, "day": {"format": "date"}},
    "$defs": {"count": {"type": "integer"}},
}


@pytest.fixture(scope="module")
def grade():
    with closing(JsonVerifier(VerifierConfig(kind="json", timeout=1))) as verifier:
        yield lambda reference, answer, schema=None: asyncio.run(
            verifier(Task("id", "group", [], reference, {"json_schema": schema}), answer)
        )


@pytest.mark.parametrize(
    "answer",
    [
        '{"ok":true,"tags":["\\u00e9","```"],\r\n"n":1.0}',
        f"Here it is:\n```json\n{REFERENCE}\n```\nI used [brackets].",
        f"```\n{REFERENCE}\n```",
        f"```JSON {REFERENCE}```",
        f"Answer: {REFERENCE}.",
        f"<answer>{REFERENCE}</answer>",
        REFERENCE.replace("1", "10e-1"),
    ],
)
def test_right_answers(grade, answer):
    assert grade(REFERENCE, answer, SCHEMA).score == 1


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (REFERENCE.replace("true", "1"), "$.ok is a number, not a boolean"),
        (REFERENCE.replace("1", "true"), "$.n is a boolean, not a number"),
        (REFERENCE.replace("1", '"1"'), "$.n is a string"),
        (REFERENCE.replace("1", "2"), "$.n is 2"),
        (REFERENCE.replace("1", '2, "n": 1'), "twice"),
        (REFERENCE.replace("1", '1, "m": 2'), "extra key"),
        (REFERENCE.replace("1", "NaN"), "finite"),
        (REFERENCE.replace("1", "1e999999999"), "finite"),
        (REFERENCE.replace('"é", "```"', '"```", "é"'), "$.tags[0]"),
        (REFERENCE.replace('"é"', '"é", "é"'), "3 items, not 2"),
        (REFERENCE[:-1], "not one JSON value"),
        ("{}", "lacks the key"),
        (f"[{REFERENCE}]", "an array, not an object"),
        (f"{{}} or {REFERENCE}", "not one JSON value"),
        (f"```json\n{{}}\n```\n```json\n{REFERENCE}\n```", "several"),
        pytest.param("[" * 100_000 + "]" * 100_000, "nested", id="deep"),
        pytest.param("9" * 100_000, "not one JSON value", id="digits"),
        pytest.param(f'"{"x" * 1_000_000}"', "longer", id="long"),
    ],
)
def test_wrong_answers_are_told_where(grade, answer, reason):
    verdict = grade(REFERENCE, answer)
    assert verdict.score == 0 and reason in verdict.reason


@pytest.mark.parametrize("schema", [SCHEMA, json.dumps(SCHEMA)])
def test_a_schema_alone(grade, schema):
    right = ['{"n": 5}', '{"n": 5, "price": 19.99, "day": "2024-02-29"}']
    wrong = ["{}", "5", '{"n": true}', '{"n": 5, "price": 0.001}', '{"n": 5, "day": "2023-02-29"}']
    assert [grade("", answer, schema).score for answer in right + wrong] == [1] * 2 + [0] * 5
    assert "at $.n, True is not of type 'integer'" in grade("", '{"n": true}', schema).reason


def test_a_schema_may_name_an_earlier_draft(grade):
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "items": [{"$ref": "#/definitions/count"}],
        "definitions": {"count": {"type": "integer"}},
    }
    assert [grade("", answer, schema).score for answer in ('[1, "a"]', '["a"]')] == [1, 0]


def test_the_configs_schema_may_be_a_file(tmp_path):
    config, task = VerifierConfig(kind="json", json_schema=str(tmp_path / "schema.json")), Task("id", "group", [], "")
    with pytest.raises(InputError, match=r"schema\.json: cannot be read"):
        JsonVerifier(config)
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA), encoding="utf-8-sig")
    with closing(JsonVerifier(config)) as verifier:
        assert [asyncio.run(verifier(task, answer)).score for answer in ('{"n": 1}', "{}")] == [1, 0]


@pytest.mark.parametrize(
    ("reference", "schema", "cause"),
    [
        ("{'n': 1}", None, "the reference is not one JSON value"),
        ("{}", SCHEMA, "the reference does not fit"),
        ("", {"type": "text"}, "schema is not valid"),
        ("", {"pattern": "("}, "schema is not valid"),
        ("", "{", "schema is not JSON"),
        ("", {"properties": {"unused": {"$ref": "#/nowhere"}}}, "not within it"),
        ("", {"$ref": "#"}, "refers to itself"),
    ],
)
def test_an_ungradable_task_is_an_error(grade, reference, schema, cause):
    verdict = grade(reference, "{}", schema)
    assert verdict.status == "error" and cause in verdict.reason


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_reference_to_elsewhere_is_not_fetched(grade, tmp_path, keyword):
    (tmp_path / "any.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for place in (f"http://127.0.0.1:{server.getsockname()[1]}/any.json", (tmp_path / "any.json").as_uri()):
            assert grade("", "{}", {keyword: place}).status == "error"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_an_endless_pattern_fails_and_the_next_answer_is_graded(grade):
    schema = {"pattern": "^(a+)+$"}
    assert [grade("", json.dumps(text), schema).score for text in ("a" * 60 + "!", "aaa")] == [0, 1]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.text('a{}["\\`\n', max_size=5),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.sampled_from("ab"), values),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None)
@given(VALUES, VALUES, st.sampled_from(["{}", "```json\n{}\n```", "Answer: {}"]))
def test_a_value_matches_exactly_the_values_written_alike(grade, value, other, form):
    reference = json.dumps(value, sort_keys=True)
    assert grade(reference, form.format(json.dumps(value, indent=1))).score == 1
    assert grade(reference, form.format(json.dumps(other))).score == (json.dumps(other, sort_keys=True) == reference)
