"""Adapters of every kind, as `gate` and `eval` load them, against plain peft with nothing merged."""

import asyncio
import json

import peft
import pytest
import torch
from tiny_models import save_tiny_model, source_of, stock_logprobs
from transformers import AutoModelForCausalLM, AutoTokenizer

from weightloop.rollouts.embedded.merged import MergedAdapter, MergedSource
from weightloop.rollouts.engine import Continuation, Request
from weightloop.trainer import InputError, check, evaluate, judge, load_config
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.tracking.progress import Progress
from weightloop.trainer.trial import open_trial

pytestmark = pytest.mark.filterwarnings("ignore:::peft")
TOKENS = list(range(40, 60))


def lora(*targets, **options):
    return peft.LoraConfig(r=4, target_modules=list(targets or ["v_proj", "down_proj"]), **options)


KINDS = {
    "plain": lora,
    "dora": lambda: lora(use_dora=True),
    "pissa": lambda: lora(init_lora_weights="pissa"),
    "olora": lambda: lora(init_lora_weights="olora"),
    "alpha pattern": lambda: lora(alpha_pattern={"v_proj": 32}),
    "saved head": lambda: lora(modules_to_save=["lm_head", "norm"]),
    "saved embeddings": lambda: lora(modules_to_save=["embed_tokens"]),
    "head": lambda: lora("lm_head"),
    "embeddings": lambda: lora("embed_tokens"),
    "embeddings, kept tied": lambda: lora("embed_tokens", ensure_weight_tying=True),
    "trainable tokens": lambda: lora(trainable_token_indices=[41, 42]),
    "ia3": lambda: peft.IA3Config(target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"]),
    "loha": lambda: peft.LoHaConfig(r=4, target_modules=["v_proj"]),
}


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True).name


def trained(base, config, folder, vocabulary=None, **saving):
    """Saves the adapter, and returns the model that its trainer had."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(base, attn_implementation="eager")
    model.resize_token_embeddings(vocabulary, mean_resizing=False)
    model = peft.get_peft_model(model, config).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder, **saving)
    return model


def on_trial(toy_job, folders, work):
    async def run():
        named = [find_checkpoint(str(folder)) for folder in folders]
        async with open_trial(named, load_config(toy_job), "gate", Progress(False)) as trial:
            return await work(trial)

    return asyncio.run(run())


async def sample(engine, adapter):
    with engine.session() as generate:
        return await generate(Request(TOKENS, 4, adapter, 0, 0.0, frozenset()))


def assert_equal_to_peft(toy_job, folders, models):
    """`models` ends with the base. All sample at once, so each engine has others' sessions to leave aside."""

    async def work(trial):
        engine, adapters = trial.actor.engine, [*trial.adapters, None]
        sampled = await asyncio.gather(*(sample(engine, adapter) for adapter in adapters))
        return sampled, [await engine.score([Continuation(TOKENS[:1], TOKENS[1:])], adapter) for adapter in adapters]

    for model, reply, [scores] in zip(models, *on_trial(toy_job, folders, work), strict=True):
        expected = stock_logprobs(model, TOKENS + reply.tokens, range(1, len(TOKENS) + 4))
        assert scores + reply.logprobs == pytest.approx(expected.tolist(), abs=1e-3)


def test_every_kind_equals_peft_and_leaves_the_base_alone(toy_job, tied, tmp_path):
    models = [trained(tied, config(), tmp_path / kind) for kind, config in KINDS.items()]
    models.append(trained(tied, lora(), tmp_path / "pickled", safe_serialization=False))
    base = AutoModelForCausalLM.from_pretrained(tied)
    assert_equal_to_peft(toy_job, [tmp_path / kind for kind in (*KINDS, "pickled")], [*models, base])


@pytest.mark.parametrize("options", [{}, {"modules_to_save": ["embed_tokens", "lm_head"]}])
def test_added_tokens_are_scored_and_stay_in_replies(toy_job, tied, tmp_path, options):
    tokenizer = AutoTokenizer.from_pretrained(tied)
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(tmp_path)
    model = trained(tied, lora(**options), tmp_path, len(tokenizer))
    assert_equal_to_peft(toy_job, [tmp_path], [model, AutoModelForCausalLM.from_pretrained(tied)])

    async def spell(trial):
        return trial.base.chat.decode(tokenizer.encode("4<new>2")), max(trial.base.chat.encode_text("<new>"))

    text, highest = on_trial(toy_job, [tmp_path], spell)
    assert text == "4<new>2" and highest < len(tokenizer) - 1


def test_changes_under_half_a_step_of_bf16_survive(tied, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tied).bfloat16()
    model.save_pretrained(tmp_path / "base")
    wrapped = peft.get_peft_model(model.float(), KINDS["ia3"]())
    for weight in wrapped.parameters():
        weight.data += 0.001 * weight.requires_grad
    wrapped.save_pretrained(tmp_path)
    base = source_of(tmp_path / "base", torch.bfloat16)
    merged, stock = MergedSource(**vars(base), adapter=MergedAdapter.load(tmp_path)).load(), base.load()
    after, before = (found.model.layers[0].mlp.down_proj.weight for found in (merged, stock))
    assert after.dtype == torch.bfloat16 and (after.float() / before).mean() == pytest.approx(1.001, abs=3e-4)
    assert torch.equal(merged.lm_head.weight, stock.lm_head.weight)
    assert merged.model.rotary_emb.inv_freq.dtype == stock.model.rotary_emb.inv_freq.dtype


def test_a_gain_is_accepted_in_any_kind_and_broken_weights_are_rejected(toy_job, toy_run, tmp_path):
    """An `alpha_pattern` that matches nothing has the run's own adapter merged."""
    own = find_checkpoint(toy_run.run).load_adapter()
    config = {**own.config, "base_model_name_or_path": str(toy_job.with_name("model")), "alpha_pattern": {"none": 1}}
    type(own)(config, own.tensors).save(tmp_path / "sound")
    type(own)(config, own.scaled(torch.nan).tensors).save(tmp_path / "broken")
    job = load_config(toy_job, ["gate.samples=1"])
    assert judge(tmp_path / "sound", job, progress=False).decision == "accepted"
    assert judge(tmp_path / "broken", job, progress=False).decision == "rejected"
    assert evaluate(tmp_path / "sound", job, progress=False).pass_rate == toy_run.test.after


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "more than a change"),
        (lambda: lora(task_type="CAUSAL_LM", alora_invocation_tokens=[3]), "cannot be merged"),
        (lambda: lora(task_type="FEATURE_EXTRACTION", use_dora=True), "writes no text"),
    ],
)
def test_what_cannot_be_merged_is_refused(toy_job, tied, tmp_path, config, message):
    trained(tied, config(), tmp_path)
    with pytest.raises(InputError, match=message):
        judge(tmp_path, load_config(toy_job), progress=False)


def test_weights_that_are_unplaced_damaged_or_missing_are_refused(toy_job, tied, tmp_path):
    trained(tied, lora(use_dora=True), tmp_path)
    config, weights = tmp_path / "adapter_config.json", tmp_path / "adapter_model.safetensors"
    for spoil, message in [
        (
            lambda: config.write_text(json.dumps(json.loads(config.read_text()) | {"target_modules": ["v_proj"]})),
            "down_proj",
        ),
        (lambda: weights.write_bytes(b"half"), "cannot be merged"),
        (weights.unlink, "has no adapter_model"),
    ]:
        spoil()
        with pytest.raises(InputError, match=message):
            evaluate(tmp_path, load_config(toy_job), progress=False)


@pytest.mark.parametrize("kind", ["dora", "pissa", "ia3", "head"])
def test_training_on_from_a_merged_kind_is_refused(toy_job, tmp_path, kind):
    trained(toy_job.with_name("model"), KINDS[kind](), tmp_path)
    with pytest.raises(InputError, match="LoRA"):
        check(load_config(toy_job, [f"start={tmp_path}", "lora.rank=4", "lora.alpha=8"]))
