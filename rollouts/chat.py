"""Messages to token ids by a model's own chat template, with only the template able to write control tokens."""

import re
import uuid
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from ..verifiers.base import InputError
from ..verifiers.task import Message
from .constraints.grammar import Vocabulary

ToolSchema = dict[str, Any]

STAND_IN = uuid.uuid4().hex
"""Takes the place of a sampled turn when a template is rendered. Random, so that no task or tool can forge it."""

# A Unicode noncharacter, put inside every control token that untrusted text spells. Encoding splits the text there.
_BREAK = "\ufdd0"
_SURROGATE = re.compile("[\ud800-\udfff]")
_BRACKETED = re.compile(r"<.+>|\[.+\]")
_HTML_TAG = re.compile(r"</?(?!think>)[a-z][a-z0-9]*>")

_BASE_MODEL_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
_QUESTION: Message = {"role": "user", "content": "?"}


class ChatFormat:
    def __init__(self, tokenizer: Any, end_ids: Iterable[int] = ()) -> None:
        """`end_ids` are the end tokens of the model's generation config."""
        self.tokenizer = tokenizer
        self._backend = getattr(tokenizer, "backend_tokenizer", None)
        self._template = None if tokenizer.chat_template else _BASE_MODEL_TEMPLATE
        self.template = tokenizer.chat_template or self._template
        """The tokenizer's own, or a plain one for a base model."""
        controls = _control_tokens(tokenizer)
        self.control_ids = frozenset(controls)
        self._control_start = _first_character_pattern(controls.values())
        bos = tokenizer.bos_token_id
        self._bos = bos if tokenizer.encode("a")[0] == bos else None
        self._has_system_role = self._renders_system_role()

        after_answer = self.tokens_after_stand_in([_QUESTION, {"role": "assistant", "content": STAND_IN}], reply=False)
        end_of_turn = next((token for token in after_answer if token in self.control_ids), None)
        self.stop_ids = frozenset(
            token for token in (*end_ids, tokenizer.eos_token_id, end_of_turn) if token is not None
        )

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Takes a second or so, and only constraints need it."""
        return Vocabulary.of(self.tokenizer)

    def encode_prompt(
        self, messages: Sequence[Message], tools: Sequence[ToolSchema] = (), **template_arguments: Any
    ) -> list[int]:
        """The conversation, up to where the model starts its reply."""
        tokens = self.encode_markup(self.render(messages, tools, **template_arguments))
        return tokens if self._bos is None or tokens[:1] == [self._bos] else [self._bos, *tokens]

    def encode_text(self, text: str) -> list[int]:
        """Plain text: no BOS, and no control token whatever it spells."""
        return self.encode_markup(self._defuse(text))

    def encode_markup(self, text: str) -> list[int]:
        """Our own or the template's text, in which control tokens count."""
        first, *rest = text.split(_BREAK)
        tokens = self._encode(first)
        for piece in rest:
            # SentencePiece puts a space before the start of a text, so each piece follows a newline that is dropped.
            newline, extended = self._encode("\n"), self._encode("\n" + piece)
            tokens += extended[len(newline) :] if extended[: len(newline)] == newline else self._encode(piece)
        return tokens

    def decode(self, ids: Sequence[int]) -> str:
        """Control tokens are kept."""
        if self._backend is not None:  # Engines call this for every token, and the wrapper costs more than the work.
            return self._backend.decode(list(ids), skip_special_tokens=False)
        return self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def render(
        self, messages: Sequence[Message], tools: Sequence[ToolSchema] = (), reply: bool = True, **arguments: Any
    ) -> str:
        """The template's text, for `encode_markup`. With `reply` it ends by opening the model's turn."""
        if not self._has_system_role:
            messages = _without_system_role(messages)
        try:
            return self.tokenizer.apply_chat_template(
                self._defuse(list(messages)),
                tools=self._defuse(list(tools)) or None,
                chat_template=self._template,
                tokenize=False,
                add_generation_prompt=reply,
                **arguments,
            )
        except (TemplateError, TypeError) as error:
            roles = ", ".join(message["role"] for message in messages)
            raise InputError(f"The model's chat template refuses these messages ({roles}): {error}") from error

    def tokens_after_stand_in(
        self, messages: Sequence[Message], tools: Sequence[ToolSchema] = (), reply: bool = True, **arguments: Any
    ) -> list[int]:
        """What the template writes after `STAND_IN`, so however it rewrites earlier turns, they stay as sampled."""
        _, found, rest = self.render(messages, tools, reply, **arguments).rpartition(STAND_IN)
        if not found:
            raise InputError("The model's chat template leaves out what the assistant says. Use another template.")
        return self.encode_markup(rest)

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _defuse(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._control_start.sub(rf"\g<0>{_BREAK}", _SURROGATE.sub("\ufffd", value))
        if isinstance(value, dict):
            return {self._defuse(key): self._defuse(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._defuse(item) for item in value]
        return value

    def _renders_system_role(self) -> bool:
        messages = [{"role": "system", "content": STAND_IN}, _QUESTION]
        try:
            return STAND_IN in self.tokenizer.apply_chat_template(
                messages, chat_template=self._template, tokenize=False
            )
        except TemplateError:
            return False


def _control_tokens(tokenizer: Any) -> dict[int, str]:
    """Added tokens, less those that are only vocabulary, such as Gemma's runs of whitespace and HTML tags."""
    template = str(tokenizer.chat_template)
    return {
        index: token.content
        for index, token in tokenizer.added_tokens_decoder.items()
        if token.special
        or (
            _BRACKETED.fullmatch(token.content)
            and (token.content in template or not _HTML_TAG.fullmatch(token.content))
        )
    }


def _first_character_pattern(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of each of the tokens, also where they overlap."""
    branches = [
        f"{re.escape(first)}(?={'|'.join(re.escape(token[1:]) for token in group)})"
        for first, group in groupby(sorted(tokens), key=lambda token: token[0])
    ]
    return re.compile("|".join(branches) or "(?!)")


def _without_system_role(messages: Sequence[Message]) -> Sequence[Message]:
    system, *rest = messages
    if system["role"] != "system":
        return messages
    if not rest or rest[0]["role"] != "user":
        return [{**system, "role": "user"}, *rest]
    return [{**rest[0], "content": f"{system['content']}\n\n{rest[0]['content']}"}, *rest[1:]]
