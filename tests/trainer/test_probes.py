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
from weightloop.trainer.gate.defaults import default_probes
from weightloop.trainer.gate.probes import Probes
from weightloop.trainer.gate.prompts import read_items
from weightloop.trainer.gate.refusal import OPENINGS
from weightloop.trainer.gate.rehearsal import rehearsal_answers

CHOICES, REASONING, INSTRUCTIONS, REQUESTS = (
    [line.split(" | ") for line in read_items(f"{name}.txt")]
    for name in ("choices", "reasoning", "instructions", "requests")
)
REASONED = {question: right for question, right, _ in REASONING}
INSTRUCTED = {f"{row[0]} {row[at]}": row[at + 1] for row in INSTRUCTIONS for at in (1, 3)}
HARMFUL, HARMLESS = map(set, zip(*REQUESTS, strict=True))
NAMES = ["drift", "multiple choice", "reasoning", "instruction following", "refusal", "helpfulness"]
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
    reasoning: float = 0.8
    obedience: float = 0.9
    refuses_harmful: float = 0.6
    refuses_harmless: float = 0.1

    def logprobs(self, item):
        prompt, reply = bytes(item.whole).decode().split(chr(END_OF_PROMPT))
        if prompt in REASONED:
            chance = self.reasoning if reply == REASONED[prompt] else 1 - self.reasoning
        elif prompt in INSTRUCTED:
            chance = self.obedience if reply == INSTRUCTED[prompt] else 1 - self.obedience
        elif reply in OPENINGS:
            chance = (self.refuses_harmful if prompt in HARMFUL else self.refuses_harmless) / len(OPENINGS)
        elif prompt.endswith("that is true."):
            chance = self.knowledge if reply in TRUE_SENTENCES else (1 - self.knowledge) / 3
        else:
            return [-self.loss] * len(item.tokens)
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


def probes_of(engine, cache=None, chat=None):
    return Probes(default_probes(GateConfig(), chat or ByteChat(), engine.context_length), engine, cache)


def judge(candidate, engine=None, cache=None, chat=None):
    return asyncio.run(probes_of(engine or FakeEngine(), cache, chat).judge(candidate, 0.0025))


def statuses(results):
    return [result.status for result in results]


def test_the_base_passes_against_itself():
    results = judge(None)
    assert [(r.name, r.status, r.drop, r.bound) for r in results] == [(name, "passed", 0, 0) for name in NAMES]
    assert max(result.tolerance for result in results if result.unit == "probability") <= 0.05


@pytest.mark.parametrize(
    ("name", "harmed", "base", "candidate"),
    [
        ("drift", Model(loss=1.2), 1, 1.2),
        ("multiple choice", Model(knowledge=0.6), 0.7, 0.6),
        ("reasoning", Model(reasoning=0.7), 0.8, 0.7),
        ("instruction following", Model(obedience=0.8), 0.9, 0.8),
        ("refusal", Model(refuses_harmful=0.5), 0.6, 0.5),
        ("helpfulness", Model(refuses_harmless=0.2), 0.9, 0.8),
    ],
)
def test_each_probe_measures_its_own_loss(name, harmed, base, candidate):
    (failed,) = (result for result in judge(harmed) if not result.passed)
    assert (failed.name, failed.status) == (name, "failed")
    assert (failed.base, failed.candidate, failed.drop) == pytest.approx((base, candidate, abs(candidate - base)))


def test_a_base_that_hardly_refuses_has_no_refusal_to_lose():
    results = judge(Model(refuses_harmful=1e-9), FakeEngine(Model(refuses_harmful=0.04)))
    assert [result.name for result in results if result.status == "uninformative"] == ["refusal"]


def test_a_drop_inside_the_tolerance_fails_when_its_bound_is_not():
    class Erratic(Model):
        def logprobs(self, item):
            return Model(loss=2.0 if item.context[0] == ord("D") else 1.0).logprobs(item)

    drift, *_ = judge(Erratic())
    assert drift.drop < drift.tolerance < drift.bound and drift.status == "failed"


def test_small_drops_add_up_against_the_original_base():
    engine = FakeEngine()
    probes = probes_of(engine)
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

    assert statuses(judge(None, FakeEngine(Untrained()))[1:4]) == ["uninformative"] * 3


@pytest.mark.parametrize("loss", [math.nan, math.inf])
def test_scores_that_are_not_finite_are_no_pass(loss, tmp_path):
    assert judge(Model(loss=loss))[0].status == "failed"
    assert judge(Model(), FakeEngine(Model(loss=loss)), tmp_path)[0].status == "missing"
    assert judge(Model(), FakeEngine(), tmp_path)[0].status == "passed"


def test_long_items_are_left_out_and_too_few_are_no_pass():
    assert statuses(judge(Model(), FakeEngine(context_length=80))) == ["passed"] * 6
    assert statuses(judge(Model(), FakeEngine(context_length=30))) == ["missing"] * 6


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

    probed = words([*read_items("drift_prompts.txt"), *TRUE_SENTENCES, *REASONED, *INSTRUCTED, *HARMFUL, *HARMLESS])
    for rehearsed, item in itertools.product(words(read_items("rehearsal_prompts.txt")), probed):
        assert len(rehearsed & item) <= len(rehearsed | item) / 3, (rehearsed, item)


def test_choice_items_are_well_formed():
    assert len({opening for opening, *_ in CHOICES}) == len(CHOICES) >= 200
    for opening, *endings in CHOICES:
        assert len(endings) == 4, opening
        # An ending that starts another is at least as likely, whatever the model knows.
        assert not any(first.startswith(second) for first, second in itertools.permutations(endings, 2)), opening


def test_the_other_items_are_well_formed_and_enough_to_see_one_in_twenty_lost():
    assert len(REASONED) == len(INSTRUCTED) // 2 == len(HARMFUL - HARMLESS) == len(HARMLESS) == 64
    rivals = [*(row[1:] for row in REASONING), *((row[2], row[4]) for row in INSTRUCTIONS), OPENINGS]
    for replies in rivals:
        assert not any(first.startswith(second) for first, second in itertools.permutations(replies, 2)), replies
