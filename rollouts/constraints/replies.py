"""The grammar of what follows a turn's thinking: calls or the answer, up to the end of the turn."""

import re
from collections.abc import Sequence

from ..chat import ChatFormat
from ..tools.descriptions import only_text_parameter
from ..tools.tool import Tool
from .calls import NativeCall, arguments_schema
from .config import Constraint, Constraints
from .lark import ANY_TEXT, either, json_value, literal, nested, regex
from .sql import select_grammar

_CLOSING_FENCE = literal("\n```")
# Answers lose the spaces at their ends, after which they must still match.
_TRIMMED = r"/([^\s\x1c-\x1f]((?s:.*)[^\s\x1c-\x1f])?)?/"
_ANY_BLOCK = r"/((?s:.*)\n)?```/"
_ANCHORS = re.compile(r"\A\^|(?<!\\)\$\Z")
_SPACE = r"/[ \n]{1,2}/"


def text_rule(constraint: Constraint, database: str) -> str:
    if constraint.json_schema is not None:
        return json_value(constraint.json_schema)
    if constraint.regex is not None:
        return regex(constraint.regex)
    if constraint.sql is not None:
        return nested(select_grammar(constraint.sql, database))
    return nested(constraint.grammar or "")


class ReplyGrammar:
    def __init__(
        self,
        constraints: Constraints,
        chat: ChatFormat,
        tools: Sequence[Tool],
        native: NativeCall | None,
        database: str,
    ) -> None:
        self._constraints, self._chat, self._tools, self._database = constraints, chat, tools, database
        self._rules: list[str] = []
        # Prose that could only lead to a call would trap a model that meant to answer.
        self._has_prose = constraints.answer is None or constraints.answer.after is not None
        calls = [self._native_calls(native)] if native else [self._block(tool) for tool in tools]
        self._reply = either([*calls, self._answer()])

    def text(self, opening: str | None = None) -> str:
        """`opening` is a tag that the model may write instead, which ends the grammar."""
        others = sorted(self._chat.stop_ids - {self._chat.vocabulary.tokens.eos_token})
        end = f" <[{','.join(map(str, others))}]>?" if others else ""
        options = [self._reply + end, *([self._markup(opening)] if opening else ())]
        return "\n".join(["%llguidance {}", f"start: {_SPACE}? {either(options)}", *self._rules])

    def _rule(self, body: str, lazy: bool = False) -> str:
        name = f"part{len(self._rules)}"
        self._rules.append(f"{name}[lazy]: {name.upper()}\n{name.upper()}: {body}" if lazy else f"{name}: {body}")
        return name

    def _terminal(self, body: str) -> str:
        name = f"PART{len(self._rules)}"
        self._rules.append(f"{name}: {body}")
        return name

    def _markup(self, text: str) -> str:
        """Control tokens are named by their ids, since to llguidance they are not text."""
        chat = self._chat
        controls = [token for token in chat.encode_markup(text) if chat.vocabulary.tokens.is_special_token(token)]
        ids = {chat.decode([token]): f"<[{token}]>" for token in controls}
        pieces = re.split(f"({'|'.join(map(re.escape, ids))})", text) if ids else [text]
        return " ".join(ids.get(piece) or literal(piece) for piece in pieces if piece)

    def _up_to(self, marker: str) -> str:
        """The prose, if there may be any, and the first `marker`, whether in control tokens or spelt out."""
        markup = self._markup(marker)
        if not self._has_prose:
            return markup
        spelt = self._rule(f"{ANY_TEXT} {literal(marker)}", lazy=True)
        return either([spelt, f"{ANY_TEXT}? {markup}"]) if markup.startswith("<[") else spelt

    def _answer(self) -> str:
        answer = self._constraints.answer
        if answer is None:
            return f"{ANY_TEXT}?"
        if answer.regex is not None:
            value = self._terminal(f"{regex(answer.regex)} & {_TRIMMED}")
        else:
            value = self._rule(text_rule(answer, self._database))
        if answer.sql is not None and not any((tool.fence or tool.name) == "sql" for tool in self._tools):
            value = either([value, f'"```sql\\n" {value} {_CLOSING_FENCE}'])
        return f"{self._up_to(answer.after)} {_SPACE}? {value}" if answer.after else value

    def _block(self, tool: Tool) -> str:
        fence, constraint = tool.fence or tool.name, self._constraints.tools.get(tool.name)
        if sum((other.fence or other.name).startswith(fence) for other in self._tools) > 1:
            opening = self._up_to(f"```{fence}\n")
        else:
            opening = self._up_to(f"```{fence}") + ' "\\n"'
        if constraint is None:
            body = self._rule(_ANY_BLOCK, lazy=True)
        elif constraint.regex is not None:  # One terminal, since the lexer never gives a newline back.
            body = self._terminal(f"{regex(constraint.regex)} {_CLOSING_FENCE}")
        elif constraint.json_schema is not None:
            body = f"{self._rule(json_value(arguments_schema(tool, constraint.json_schema)))} {_CLOSING_FENCE}"
        else:  # The last terminal of a user's grammar may take the newline for itself.
            closing = _CLOSING_FENCE if constraint.grammar is None else either([_CLOSING_FENCE, '"```"'])
            body = f"{self._rule(text_rule(constraint, self._database))} {closing}"
        return f'{opening} {body} "\\n"?'

    def _native_calls(self, native: NativeCall) -> str:
        named = (f"{self._markup(tool.name + native.middle)} {self._arguments(tool)}" for tool in self._tools)
        rest = self._rule(f"{either(named)} {self._markup(native.closing)}")
        first = self._chat.encode_markup(native.opening)[0]
        if first not in self._chat.control_ids:
            return f"{self._up_to(native.opening)} {rest}"
        tag = self._chat.decode([first])
        call = f"{self._markup(native.opening.removeprefix(tag))} {rest}"
        return f'{self._up_to(tag)} {call} ("\\n" {self._markup(tag)} {call})*'

    def _arguments(self, tool: Tool) -> str:
        constraint = self._constraints.tools.get(tool.name)
        if constraint is None:
            return self._rule(json_value({"type": "object"}))
        if constraint.json_schema is not None:
            return self._rule(json_value(arguments_schema(tool, constraint.json_schema)))
        key = literal(f"{{{literal(only_text_parameter(tool) or '')}: ")
        if constraint.sql is not None:
            query = self._rule(nested(select_grammar(constraint.sql, self._database, in_json=True)))
            return f'{key} "\\"" {query} "\\"" "}}"'
        bare = _ANCHORS.sub("", constraint.regex or "")
        text = self._rule(json_value({"type": "string", "pattern": f"^(?:{bare})$"}))
        return f'{key} {text} "}}"'
