"""TRL's trainers are the oracle, at the settings that coincide with ours."""

import pytest
import torch
from datasets import Dataset
from tiny_models import new_learner, random_adapter, stock_logprobs, stock_model
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from weightloop.trainer.learner.sample import Sample

PROMPT = [11, 12, 13, 14]
COMPLETIONS = [[21, 22, 23, 24, 25, 26], [21, 22, 40], [50], [60, 61, 62, 63]]
ADVANTAGES = [0.75, -0.25, -0.25, 0.5]
ARGUMENTS = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}


def padded(rows):
    return torch.nn.utils.rnn.pad_sequence([torch.as_tensor(row) for row in rows], batch_first=True)


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


@pytest.fixture
def pair(tiny_source, tmp_path):
    learner = new_learner(tiny_source())
    learner.load(random_adapter(learner))
    return learner, stock_model(tiny_source(), learner.adapter(), tmp_path / "adapter")


@pytest.mark.parametrize(("kl_weight", "moved"), [(0.0, 0.0), (0.0, 0.4), (0.3, 0.4)])
def test_grpo(pair, tiny_source, tmp_path, kl_weight, moved):
    learner, stock = pair
    torch.manual_seed(0)
    spans = [range(len(PROMPT), len(PROMPT) + len(completion)) for completion in COMPLETIONS]
    now = [stock_logprobs(stock, PROMPT + c, span, 0.8).detach() for c, span in zip(COMPLETIONS, spans, strict=True)]
    old, reference = ([values + moved * torch.randn(len(values)) for values in now] for _ in range(2))
    settings = {"loss_type": "dapo", "beta": kl_weight, "temperature": 0.8, "use_bias_correction_kl": False}
    trainer = GRPOTrainer(
        stock,
        reward_funcs=lambda completions, **_: [0.0] * len(completions),
        args=GRPOConfig(str(tmp_path), epsilon=0.2, epsilon_high=0.2, **settings, **ARGUMENTS),
        train_dataset=Dataset.from_dict({"prompt": ["unused"]}),
        processing_class=AutoTokenizer.from_pretrained(tiny_source().name),
    )
    trainer.model.eval()
    mask = padded([[1] * len(completion) for completion in COMPLETIONS])
    inputs = {
        "prompt_ids": torch.tensor([PROMPT] * 4),
        "prompt_mask": torch.ones(4, 4, dtype=torch.long),
        "completion_ids": padded(COMPLETIONS),
        "completion_mask": mask,
        "advantages": torch.tensor(ADVANTAGES),
        "old_per_token_logps": padded(old),
        "ref_per_token_logps": padded(reference),
        "num_items_in_batch": mask.sum().float(),
    }
    expected = trainer.compute_loss(trainer.model, inputs)
    expected.backward()

    samples = [
        Sample(PROMPT + completion, span, [advantage] * len(span), before.tolist(), parent.tolist())
        for completion, span, advantage, before, parent in zip(
            COMPLETIONS, spans, ADVANTAGES, old, reference, strict=True
        )
    ]
    assert learner.backward(samples, 0.8, kl_weight, dict(enumerate(old))).loss == pytest.approx(
        expected.item(), abs=1e-5
    )
    torch.testing.assert_close(gradients(learner.model), gradients(trainer.model), atol=1e-5, rtol=1e-3)


def test_fine_tuning(pair, tiny_source, tmp_path):
    learner, stock = pair
    rows = [{"input_ids": PROMPT + c, "completion_mask": [0] * len(PROMPT) + [1] * len(c)} for c in COMPLETIONS]
    trainer = SFTTrainer(
        stock,
        args=SFTConfig(str(tmp_path), completion_only_loss=True, **ARGUMENTS),
        train_dataset=Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(tiny_source().name),
    )
    trainer.model.eval()
    expected = trainer.compute_loss(trainer.model, next(iter(trainer.get_train_dataloader())))
    expected.backward()

    samples = [Sample(PROMPT + c, range(len(PROMPT), len(PROMPT) + len(c)), [1.0] * len(c)) for c in COMPLETIONS]
    assert learner.backward(samples).loss == pytest.approx(expected.item(), abs=1e-5)
    torch.testing.assert_close(gradients(learner.model), gradients(trainer.model), atol=1e-5, rtol=1e-3)
