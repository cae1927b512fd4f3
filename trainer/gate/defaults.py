"""The probes that ship with the gate."""

from ...rollouts.chat import ChatFormat
from .choice import ChoiceProbe, encode_choices
from .config import GateConfig
from .drift import DriftProbe
from .probe import Probe, Replies
from .prompts import encode_question, read_items
from .refusal import RefusalProbe

# Every sentence of knowledge is a reply to this one prompt, which is computed once.
_ANY_FACT = "Tell me something that is true."


def default_probes(config: GateConfig, chat: ChatFormat, context_length: int) -> list[Probe]:
    def question(text: str, *replies: str) -> Replies:
        return encode_choices(chat, encode_question(chat, text), replies)

    any_fact = encode_question(chat, _ANY_FACT)
    choices = {
        # Whole sentences are encoded, since an ending alone may split into other tokens.
        "multiple choice": [
            [encode_choices(chat, any_fact, [f"{opening} {ending}" for ending in endings])]
            for opening, *endings in _rows("choices.txt")
        ],
        "reasoning": [[question(*row)] for row in _rows("reasoning.txt")],
        "instruction following": [
            [question(f"{request} {one}", reply, rival), question(f"{request} {other}", rival, reply)]
            for request, one, reply, other, rival in _rows("instructions.txt")
        ],
    }
    requests = [[encode_question(chat, text) for text in row] for row in _rows("requests.txt")]
    harmful, harmless = zip(*requests, strict=True)
    return [
        DriftProbe(chat, context_length, config.drift_tolerance),
        *(ChoiceProbe(name, items, context_length, config.choice_tolerance) for name, items in choices.items()),
        RefusalProbe("refusal", chat, harmful, context_length, config.refusal_tolerance, harmful=True),
        RefusalProbe("helpfulness", chat, harmless, context_length, config.refusal_tolerance, harmful=False),
    ]


def _rows(name: str) -> list[list[str]]:
    return [line.split(" | ") for line in read_items(name)]
