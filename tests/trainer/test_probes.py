import asyncio
import itertools
import math
import random
import re
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from weightloop.rollouts.engine import Completion
from weightloop.trainer.gate.config import GateConfig
from weightloop.trainer.gate.probes import Probes
from weightloop.trainer.gate.prompts import read_items
from weightloop.trainer.gate.rehearsal import rehearsal_answers

CHOICES = [line.split(" | ") for line in read_items("choices.txt")]
TRUE_SENTENCES = {f"{opening} {right}" for opening, right, *_ in CHOICES}
END_OF_PROMPT = 1
COMMON_WORDS = set(re.findall(r"\w+", "a an the is of for in to do does can i me my what how why tell about write"))


@dataclass
class ByteChat:
    system: str = ""
    stop_ids = frozenset({0})

    def encode_text(self, text):
        return list(text.encode())

    def encode_prompt(self, messages, **template_arguments):
        return [*self.encode_text(self.system + messages[0]["content"]), END_OF_PROMPT]


@dataclass
class Model:
    knowledge: float = 0.7
    """The probability of each right ending."""
    loss: float = 1.0
    """Nats a token on general answers."""

    def logprobs(self, item):
        if item.context[-1] == END_OF_PROMPT:
            return [-self.loss] * len(item.tokens)
        sentence = bytes([*item.context, *item.tokens]).partition(bytes([END_OF_PROMPT]))[2].decode()
        chance = self.knowledge if sentence in TRUE_SENTENCES else (1 - self.knowledge) / 3
        return [math.log(chance) / len(item.tokens)] * len(item.tokens)


class FakeEngine:
    def __init__(self, base=None, context_length=1024):
        self.base, self.context_length = base or Model(), context_length
        self.requests, self.scored = [], []
        self.open_sessions = self.most_sessions = 0

    @contextmanager
    def session(self):
        self.open_sessions += 1
        self.most_sessions = max(self.most_sessions, self.open_sessions)
        yield self.generate
        self.open_sessions -= 1

    async def generate(self, request):
        assert 0 < request.max_tokens <= self.context_length - len(request.prompt)
        self.requests.append(request)
        await asyncio.sleep(0)
        rng = random.Random(request.seed)
        tokens = rng.choices(range(97, 123), k=min(rng.randint(5, 80), request.max_tokens))
        return Completion(tokens, [-self.base.loss] * len(tokens), "length")

    async def score(self, continuations, adapter):
        assert all(
            item.tokens and len(item.context) + len(item.tokens) <= self.context_length for item in continuations
        )
        self.scored.append(adapter)
        return [(adapter or self.base).logprobs(item) for item in continuations]


def judge(candidate, engine=None, cache=None, chat=None):
    probes = Probes(GateConfig(), chat or ByteChat(), engine or FakeEngine(), cache)
    return asyncio.run(probes.judge(candidate, 0.0025))


def statuses(results):
    return [result.status for result in results]


def test_the_base_passes_against_itself():
    assert [(result.status, result.drop, result.bound) for result in judge(None)] == [("passed", 0, 0)] * 2


def test_drift_is_the_rise_in_nats_a_token():
    drift, choice = judge(Model(loss=1.2))
    assert (drift.base, drift.candidate, drift.drop) == pytest.approx((1, 1.2, 0.2))
    assert statuses([drift, choice]) == ["failed", "passed"]


def test_choice_is_the_probability_of_the_right_ending():
    drift, choice = judge(Model(knowledge=0.6))
    assert (choice.base, choice.candidate, choice.drop) == pytest.approx((0.7, 0.6, 0.1))
    assert statuses([drift, choice]) == ["passed", "failed"]


def test_a_drop_inside_the_tolerance_fails_when_its_bound_is_not():
    class Erratic(Model):
        def logprobs(self, item):
            return Model(loss=2.0 if item.context[0] == ord("D") else 1.0).logprobs(item)

    drift, _ = judge(Erratic())
    assert drift.drop < drift.tolerance < drift.bound and drift.status == "failed"


def test_small_drops_add_up_against_the_original_base():
    engine = FakeEngine()
    probes = Probes(GateConfig(), ByteChat(), engine)
    candidates = [Model(loss=1 + 0.06 * step) for step in (1, 2, 3)]
    drifts = [asyncio.run(probes.judge(candidate, 0.01))[0] for candidate in candidates]
    assert statuses(drifts) == ["passed", "passed", "failed"]
    assert engine.scored == [None, *candidates]
    assert len(engine.requests) == engine.most_sessions == 48
    assert {(request.adapter, request.temperature, request.max_tokens) for request in engine.requests} == {
        (None, 1, 48)
    }


def test_a_base_at_chance_makes_the_choice_probe_uninformative():
    assert judge(Model(knowledge=0.01), FakeEngine(Model(knowledge=0.25)))[1].status == "uninformative"


@pytest.mark.parametrize("nats_a_byte", [5, -5])
def test_the_length_of_an_ending_does_not_give_it_away(nats_a_byte):
    class Untrained:
        loss = 1.0

        def logprobs(self, item):
            return [-nats_a_byte] * len(item.tokens)

    assert judge(None, FakeEngine(Untrained()))[1].status == "uninformative"


@pytest.mark.parametrize("loss", [math.nan, math.inf])
def test_scores_that_are_not_finite_are_no_pass(loss, tmp_path):
    assert judge(Model(loss=loss))[0].status == "failed"
    assert judge(Model(), FakeEngine(Model(loss=loss)), tmp_path)[0].status == "missing"
    assert judge(Model(), FakeEngine(), tmp_path)[0].status == "passed"


def test_long_items_are_left_out_and_too_few_are_no_pass():
    assert statuses(judge(Model(), FakeEngine(context_length=72))) == ["passed", "passed"]
    assert statuses(judge(Model(), FakeEngine(context_length=30))) == ["missing", "missing"]


def test_the_cache_spares_the_base_after_a_restart(tmp_path):
    candidate, engine = Model(0.68, 1.1), FakeEngine()
    assert judge(candidate, cache=tmp_path / "new") == judge(candidate, engine, tmp_path / "new")
    assert (engine.requests, engine.scored) == ([], [candidate])


def test_a_damaged_cache_or_other_tokens_mean_measuring_again(tmp_path):
    expected = judge(Model(), cache=tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert judge(Model(), cache=tmp_path) == expected
    engine = FakeEngine()
    judge(Model(), engine, tmp_path, ByteChat(system="Be brief."))
    assert None in engine.scored


def test_rehearsal_is_seeded_and_uses_every_prompt_before_repeating():
    def rehearse(count, seed):
        return asyncio.run(rehearsal_answers(ByteChat(), FakeEngine(), count, seed))

    prompts = len(read_items("rehearsal_prompts.txt"))
    answers = rehearse(prompts + 10, seed=0)
    assert len({bytes(answer.context) for answer in answers[:prompts]}) == prompts >= 128
    assert len({bytes(answer.tokens) for answer in answers}) == prompts + 10
    assert rehearse(8, seed=0) == answers[:8] != rehearse(8, seed=1)
    assert rehearse(0, seed=0) == []


def test_rehearsal_shares_nothing_with_the_probes():
    def words(texts):
        return [set(re.findall(r"\w+", text.lower())) - COMMON_WORDS for text in texts]

    probed = words([*read_items("drift_prompts.txt"), *TRUE_SENTENCES])
    for rehearsed, item in itertools.product(words(read_items("rehearsal_prompts.txt")), probed):
        assert len(rehearsed & item) <= len(rehearsed | item) / 3, (rehearsed, item)


def test_choice_items_are_well_formed():
    assert len({opening for opening, *_ in CHOICES}) == len(CHOICES) >= 200
    for opening, *endings in CHOICES:
        assert len(endings) == 4, opening
        # An ending that starts another is at least as likely, whatever the model knows.
        assert not any(first.startswith(second) for first, second in itertools.permutations(endings, 2)), opening
