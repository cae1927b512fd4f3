import asyncio
import json
import re
import shutil

import pytest
import torch
from made_runs import add_checkpoint, make_run, rewrite
from markdown_it import MarkdownIt
from peft import AutoPeftModelForCausalLM
from serving_support import check_answers_equal_evals, client_of, exported_messages, stock_answer
from tiny_models import new_learner, random_adapter, source_of, stock_logprobs, stock_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from vllm_support import in_a_loop

from weightloop.rollouts.embedded.engine import EmbeddedEngine
from weightloop.rollouts.engine import Continuation
from weightloop.trainer import InputError
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.lineage.sign_off import promote
from weightloop.trainer.release.exporting import export
from weightloop.trainer.release.serving import ask, open_server


@pytest.fixture
def run(tiny_source, adapters, tmp_path):
    return make_run(tmp_path / "run", tiny_source().name, adapters[:1], agent={"max_tokens": 4})


@pytest.fixture(params=[False, True], ids=["adapter", "merged"])
def exported(request, lineage, tmp_path):
    """Moved since it was written."""
    export(f"{lineage.path}@01-star", tmp_path / "first", merged=request.param)
    return (tmp_path / "first").rename(tmp_path / "export")


def test_an_export_gives_evals_answers_in_plain_transformers(exported, lineage, capsys):
    loader = AutoPeftModelForCausalLM if (exported / "adapter_config.json").exists() else AutoModelForCausalLM
    model, tokenizer = loader.from_pretrained(exported), AutoTokenizer.from_pretrained(exported)
    for question, answer in lineage.evaluated.items():
        assert stock_answer(model, tokenizer, exported_messages(exported, question), 8) == answer
    example = re.search(r"```python\n(.*?)```", (exported / "README.md").read_text(), re.DOTALL)[1]
    exec(example.replace("FOLDER", str(exported)).replace("QUESTION", question), {})
    assert capsys.readouterr().out.strip() == answer


@in_a_loop
async def test_an_export_is_served_with_its_agent(exported, lineage):
    assert find_checkpoint(str(exported)).trained_on() == {"seen"}
    async with open_server(exported, port=0) as server, client_of(server.url) as client:
        assert (server.model, server.version) == ("export", "01-star")
        await check_answers_equal_evals(client, lineage)


def test_a_changed_export_is_noticed(exported):
    rewrite(next(exported.glob("*.safetensors")), lambda data: data[:-4] + bytes(4))
    with pytest.raises(InputError, match="changed"):
        ask(exported, "Hi")


@pytest.mark.parametrize("family", ["gpt2", "gemma3_text", "lfm2"])
def test_merging_equals_peft(tiny_source, family, tmp_path):
    source, tokens = tiny_source(family), range(10, 30)
    adapter = random_adapter(new_learner(source))
    export(make_run(tmp_path / "run", source.name, [adapter]).path, tmp_path / "out", merged=True)
    models = stock_model(source_of(tmp_path / "out")), stock_model(source, adapter, tmp_path / "a"), stock_model(source)
    merged, adapted, base = (stock_logprobs(model, tokens, range(1, 20)) for model in models)
    assert (merged - adapted).abs().max() < 1e-3 and (merged - base).abs().max() > 0.1


def test_merging_into_bf16_keeps_a_change_smaller_than_its_steps(tiny_source, tmp_path):
    source = tiny_source()
    adapter = random_adapter(new_learner(source), size=0.002)
    run = make_run(tmp_path / "run", source.name, [adapter], hardware={"precision": "bf16"})
    assert export(run.path, tmp_path / "out", merged=True).precision == "bf16"
    base, merged = (
        stock_model(source_of(source.name, torch.bfloat16)),
        AutoModelForCausalLM.from_pretrained(tmp_path / "out"),
    )
    assert merged.dtype == torch.bfloat16

    def flat(model):
        return torch.cat([model.get_submodule(name).weight.detach().float().flatten() for name in adapter.changes()])

    wanted = torch.cat([(change.scale * change.up @ change.down).flatten() for change in adapter.changes().values()])
    nearest = (flat(base) + wanted).bfloat16().float()
    kept, kept_by_nearest = ((weights - flat(base)) @ wanted / (wanted @ wanted) for weights in (flat(merged), nearest))
    assert kept == pytest.approx(1, abs=0.2) and kept_by_nearest < 0.3

    def scores(folder, adapter):
        engine = EmbeddedEngine(source_of(folder, torch.bfloat16).load(), str, merge=True)
        return asyncio.run(engine.score([Continuation([1], range(10, 40))], adapter))

    assert scores(tmp_path / "out", None) == scores(source.name, adapter) != scores(source.name, None)


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(run, tmp_path, monkeypatch):
    parent = tmp_path / "exports"
    (parent / "empty").mkdir(parents=True)
    (parent / "file").write_text("mine")
    export(run.path, parent / "empty")
    for taken in ("empty", "file"):
        with pytest.raises(InputError, match="overwrites nothing"):
            export(run.path, parent / taken, merged=True)

    def full(_):
        raise OSError("No space left on device")

    def overtaken(_):
        shutil.copytree(parent / "empty", parent / "late")
        return ""

    monkeypatch.setattr("weightloop.trainer.release.exporting.model_card", full)
    with pytest.raises(OSError, match="No space"):
        export(run.path, parent / "new")
    monkeypatch.setattr("weightloop.trainer.release.exporting.model_card", overtaken)
    with pytest.raises(InputError, match="overwrites nothing"):
        export(run.path, parent / "late", merged=True)
    assert sorted(path.name for path in parent.iterdir()) == ["empty", "file", "late"]
    assert (parent / "file").read_text() == "mine" and (parent / "late/adapter_config.json").exists()


def test_the_card_holds_the_evidence_and_text_stays_text(tiny_source, adapters, tmp_path):
    hostile = "```\n````\n# Heading <script>alert(1)</script> ![x](y) \x1b[2J"
    run = make_run(tmp_path / "run", tiny_source().name, agent={"system": hostile})
    add_checkpoint(run, adapters[0], "inconclusive")
    promote(f"{run.path}@candidate", reason=f"{hostile} see {tmp_path}/notes.txt", by="<b>ops</b>")
    export(f"{run.path}@production", tmp_path / "out")
    card = (tmp_path / "out/README.md").read_text()
    page = MarkdownIt().render(card)
    assert "<strong>inconclusive</strong>" in page and "from 20.0% to 50.0%" in page and "knowledge probe" in page
    assert "&lt;b&gt;ops" in page and page.count("&lt;script&gt;") == 2
    assert not any(markup in page for markup in ("<script", "<img", "<b>", "<h1>Heading", "\x1b", str(tmp_path)))


def test_an_export_carries_its_tools_and_no_path_or_password(tiny_source, adapters, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "mine.py").write_text('def shout(text: str) -> str:\n    """Shouts."""\n    return text.upper()\n')
    (code / "notes.txt").write_text("Cats purr.")
    agent = {"tools": [f"{code}/mine.py:shout", "search"], "documents": f"{code}/notes.txt", "max_tokens": 2}
    tasks = {"path": f"{code}/tasks.jsonl", "database": "postgresql://me:hunter2@127.0.0.1:1/db"}
    run = make_run(tmp_path / "run", tiny_source().name, adapters[:1], agent=agent, tasks=tasks)
    before = ask(run.path, "Hi")
    files = export(run.path, out := tmp_path / "out", merged=True).files
    assert "agent/mine.py" in files and "notes.txt" not in files
    for private in (str(tmp_path.parent), "hunter2", "postgresql"):
        assert [name for name in files if private.encode() in (out / name).read_bytes()] == []
    tools = json.loads((out / "weightloop.json").read_text())["tools"]
    assert [tool["function"]["name"] for tool in tools] == ["shout", "search"]
    notes = (code / "notes.txt").rename(tmp_path / "notes.txt")
    shutil.rmtree(code)
    assert ask(out, "Hi", [f"agent.documents={notes}"]) == before


def test_another_trainers_adapter_is_exported_without_evidence_and_a_bare_model_not_at_all(adapters, tmp_path):
    adapters[0].save(tmp_path / "peft")
    export(tmp_path / "peft", tmp_path / "out", ["hardware.precision=fp32"], merged=True)
    assert "has not been through the gate" in (tmp_path / "out/README.md").read_text()
    with pytest.raises(InputError, match="nothing to export"):
        export(tmp_path / "out", tmp_path / "again")


def test_a_run_exports_what_was_signed_off_and_not_a_newer_checkpoint(tiny_source, adapters, tmp_path):
    run = make_run(tmp_path / "run", tiny_source().name, adapters[:2])
    promote(f"{run.path}@01-star")
    export(run.path, tmp_path / "out")
    assert find_checkpoint(str(tmp_path / "out")).load_adapter().version == adapters[0].version
