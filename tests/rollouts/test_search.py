import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tool_use import TASK, calls, episode

from weightloop.rollouts.agent import opening_messages
from weightloop.rollouts.config import AgentConfig
from weightloop.rollouts.tools import documents
from weightloop.rollouts.tools.search import passages
from weightloop.trainer import load_config
from weightloop.trainer.lineage.opening import source_hashes
from weightloop.verifiers.base import InputError

PETS = [{"title": "Tom", "text": "The cat is 12 years old."}, {"title": "Rex", "text": "The dog likes the café."}]


def search(query, place=None, own=None):
    task = replace(TASK, columns={"documents": own})
    return calls(("search", {"query": query}), task=task, tools=["search"], documents=place and str(place))[0]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.mark.parametrize(
    ("query", "shown"),
    [
        ("TOM", "[Tom] The cat is 12 years old."),
        ("cafe", "[Rex] The dog likes the café."),
        ("the cat", "[Tom] The cat is 12 years old.\n[Rex] The dog likes the café."),
        ("東京", "首都は東京です。"),
        ("zebra", "(nothing found)"),
        ("", "(nothing found)"),
    ],
)
def test_a_tasks_own_documents(query, shown):
    assert search(query, own=[*PETS, "首都は東京です。"]).observation == shown


def test_tasks_never_see_each_others_documents():
    assert "Tom" in search("the", own=PETS[:1]).observation
    assert "Tom" not in search("the", own=PETS[1:]).observation
    assert search("the", own=["?!"]).observation == "(nothing found)"


def test_the_passage_is_found_deep_in_a_long_file_and_results_are_whole(tmp_path):
    text = "Nothing happens here. " * 2000
    write(tmp_path, {"a/log.md": f"{text}The key is under the mat. {text}", "b.TXT": "\ufeffhere\r\n"})
    found = search("key here", tmp_path).observation.splitlines()
    assert len(found) == 3 and found[0].startswith("[a/log] ") and "The key is under the mat." in found[0]
    assert not found[-1].endswith("...")


def test_a_table_gives_its_titles_and_texts_alone(tmp_path):
    write(tmp_path, {"pets.jsonl": "".join(json.dumps(pet | {"note": "private"}) + "\n" for pet in PETS)})
    assert search("dog private", tmp_path / "pets.jsonl").observation == "[Rex] The dog likes the café."


def test_tasks_runs_and_hidden_files_in_the_folder_are_not_indexed(tmp_path):
    row = '{"text": "secret", "answer": "secret"}'
    names = ["tasks.jsonl", "tasks.csv", "runs/1/run.json", "runs/1/checkpoints/a/README.md", ".git/a.txt", ".a.txt"]
    write(tmp_path, dict.fromkeys(names, row) | {"notes.md": "public"})
    (tmp_path / "link.md").symlink_to(tmp_path / names[3])
    assert search("secret public", tmp_path).observation == "[notes] public"
    with pytest.raises(InputError, match="run folder"):
        search("secret", tmp_path / "runs/1/checkpoints")


@pytest.mark.parametrize(("file", "named"), [("tasks.jsonl", "tasks.jsonl"), ("tasks.txt", "."), ("a.json", "links")])
def test_documents_that_include_the_task_file_are_refused(tmp_path, file, named):
    write(tmp_path, {file: "{}", "links/other.md": "text"})
    (tmp_path / "links/link.md").symlink_to(tmp_path / file)
    config = AgentConfig(tools=["search"], documents=str(tmp_path / named))
    with pytest.raises(InputError, match="includes the task file"):
        opening_messages(config, replace(TASK, origin=f"{tmp_path / file}:1"))


@pytest.mark.parametrize(
    ("files", "named", "problem"),
    [
        ({}, "absent", "does not exist"),
        ({"a.pdf": "%PDF"}, ".", "no text to search"),
        ({"a.txt": "café".encode("cp1252")}, ".", r"a.txt: this is not UTF-8"),
        ({"a.txt": "cat".encode("utf-16-le")}, ".", r"a.txt: this is not UTF-8"),
        ({"a.jsonl": '{"text": "a"}\n{"body": "b"}'}, "a.jsonl", r"a.jsonl:2: a document needs a `text`"),
        ({"a.txt": "x" * 101}, ".", "holds over"),
    ],
)
def test_bad_documents(tmp_path, monkeypatch, files, named, problem):
    monkeypatch.setattr(documents, "MAX_BYTES", 100)
    with pytest.raises(InputError, match=problem):
        search("a", write(tmp_path, files) / named)


@pytest.mark.parametrize("own", [None, [], "text", [{"title": "a"}]])
def test_a_task_without_documents_is_refused_before_training(own):
    with pytest.raises(InputError, match=r"tasks.jsonl:3: .*document"):
        opening_messages(
            AgentConfig(tools=["search"]), replace(TASK, columns={"documents": own}, origin="tasks.jsonl:3")
        )


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["word ", "End. ", "\n", "\n\n", "x" * 700, "some more words " * 20]), max_size=30))
def test_passages_are_short_and_lose_nothing(pieces):
    cut = list(passages("".join(pieces)))
    assert all(0 < len(passage) <= 560 for passage in cut)
    assert "".join("".join(cut).split()) == "".join("".join(pieces).split())


def test_through_the_text_protocol():
    task = replace(TASK, columns={"documents": PETS})
    result = episode("smollm2", ["```search\nTom\n```\n", "12"], task, tools=["search"])
    assert "12 years" in result.calls[0].observation


def test_a_run_knows_its_documents_by_their_contents(tmp_path):
    (page := tmp_path / "pets" / "cats.md").parent.mkdir()
    config, seen = load_config("quickstart", ["agent.tools=[search]", f"agent.documents={tmp_path}"]), []
    for text in ("Cats purr.", "Cats bark.", "Cats purr."):
        page.write_text(text)
        seen.append(source_hashes(config))
    assert seen[0] == seen[2] != seen[1]
