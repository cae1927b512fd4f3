from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_tokenizers import FAMILIES, tiny_tokenizer

from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.tools.sql import SQL_TOOLS
from weightloop.verifiers.base import InputError

every_family = pytest.mark.parametrize("family", FAMILIES)
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@cache
def chat_for(family):
    return ChatFormat(tiny_tokenizer(family))


def user(text):
    return {"role": "user", "content": text}


def conversation(text):
    return [user(text), {"role": "assistant", "content": text}, user(text)]


@every_family
@seeded
@given(text=st.lists(st.sampled_from(["cat", " the", "\n", " ", "<b>", "<", "|>", "é", "日", "```"])).map("".join))
def test_ordinary_text_is_encoded_as_transformers_would(family, text):
    chat = chat_for(family)
    for tools in ([], [SQL_TOOLS["sql"].schema]):
        expected = chat.tokenizer.apply_chat_template(conversation(text), tools or None, add_generation_prompt=True)
        assert chat.encode_prompt(conversation(text), tools) == expected["input_ids"]


@every_family
@seeded
@given(data=st.data())
def test_text_never_becomes_a_control_token(family, data):
    chat = chat_for(family)
    spellings = [*FAMILIES[family].special, *(set(FAMILIES[family].added) - {"<b>", "\n\n\n"})]
    halves = [half for spelling in spellings for half in (spelling[:3], spelling[3:])]
    pieces = st.sampled_from([*sorted(spellings + halves), "\ufdd0", "\n", "a"])
    text = "a" + "".join(data.draw(st.lists(pieces, max_size=8))) + "a"

    def controls(text):
        tokens = chat.encode_prompt([{"role": "system", "content": text}, *conversation(text)])
        return [token for token in tokens if chat.decode([token]) in spellings]

    assert controls(text) == controls("a")
    assert not any(chat.decode([token]) in spellings for token in chat.encode_text(text))
    assert chat.decode(chat.encode_text(text)) == text.replace("\ufdd0", "")


@pytest.mark.parametrize("family", ["llama3", "llama3_1", "gemma", "gemma3"])
def test_exactly_one_bos(family):
    chat = chat_for(family)
    bos = chat.tokenizer.bos_token_id
    tokens = chat.encode_prompt([user("Hi")])
    assert (tokens[0], tokens.count(bos)) == (bos, 1)
    assert bos not in chat.encode_text("Hi")


def test_bos_is_added_where_the_template_leaves_it_to_the_tokenizer():
    tokenizer = tiny_tokenizer("gemma")
    tokenizer.chat_template = tokenizer.chat_template.replace("{{ bos_token }}", "")
    assert ChatFormat(tokenizer).encode_prompt([user("Hi")]) == chat_for("gemma").encode_prompt([user("Hi")])


def test_stop_ids_join_the_generation_config_the_tokenizer_and_the_template():
    tokenizer = tiny_tokenizer("gemma")
    expected = {7, *tokenizer.convert_tokens_to_ids(["<eos>", "<end_of_turn>"])}
    assert ChatFormat(tokenizer, [7]).stop_ids == expected


def test_without_a_system_role_the_system_message_opens_the_first_user_message():
    chat = chat_for("gemma")
    tokens = chat.encode_prompt([{"role": "system", "content": "Be brief."}, user("Hi")])
    assert tokens == chat.encode_prompt([user("Be brief.\n\nHi")])


def test_template_arguments_reach_the_template():
    chat = chat_for("qwen3")
    assert chat.decode(chat.encode_prompt([user("Hi")], enable_thinking=False)).endswith("</think>\n\n")


def test_a_model_without_a_template_gets_a_plain_one():
    tokenizer = tiny_tokenizer("smollm2")
    tokenizer.chat_template = None
    chat = ChatFormat(tokenizer)
    assert chat.decode(chat.encode_prompt([user("Hi")])) == "User:\nHi<|im_end|>\nAssistant:\n"


def test_messages_that_the_template_refuses_are_bad_input():
    with pytest.raises(InputError, match="must alternate"):
        chat_for("gemma").encode_prompt([user("a"), user("b")])


def test_a_lone_surrogate_is_replaced():
    chat = chat_for("smollm2")
    assert chat.decode(chat.encode_text("a\ud800")) == "a\ufffd"
