"""The part of an answer that the `command` verifier writes to its file."""

import re

from .python.code import extract_code, fenced_blocks

_NOT_CODE = ("text", "txt", "output", "console", "plaintext")
_COMPILED = (".c", ".h", ".cc", ".cpp", ".hpp", ".go", ".rs", ".java", ".kt", ".cs")
_SUCCESSFUL_EXIT = re.compile(r"(?:\b|_)(?:[eE]xit|halt|exitProcess) ?\( ?(?:0|EXIT_SUCCESS)? ?\)")
_COMMENT_OR_STRING = re.compile(r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|'\\?.'|"(?:\\.|[^"\\\n])*+"?""")
_DEFINITION = re.compile(
    r"\b(?:def|class|fn|func|fun|function) ++(\w++)"
    r"|\b(\w++) ?\([^()]*+\)\s*+\{"
    r"|\b(\w++) ?= ?(?:function\b|lambda\b|(?:async )?(?:\([^()]*+\)|\w++) ?=>)",
    re.ASCII,
)
_NOT_UNDER_TEST = {"main", "Main", "if", "for", "while", "switch", "catch", "function"}
_WORDS_ONLY = re.sub(rb"\W", b" ", bytes(range(256)))


def answer_content(answer: str, suffix: str, suite: list[bytes]) -> str:
    """The last block in the file's language, or else the first block's, that is no mere example of use."""
    blocks = [] if suffix == ".md" else fenced_blocks(answer)
    code = [block for block in blocks if block.language not in _NOT_CODE] or blocks
    if not code:
        return f"{answer}\n"
    named = [block for block in code if suffix and block.language.startswith(suffix[1:])]
    texts = [block.text for block in named or code if named or block.language == code[0].language]
    if len(texts) == 1:
        return texts[0]
    defined = [{"".join(names) for names in _DEFINITION.findall(text)} - _NOT_UNDER_TEST for text in texts]
    wanted = _named_in(suite, set().union(*defined))
    if wanted and suffix == ".py":
        return extract_code(answer, wanted)
    return ([text for text, names in zip(texts, defined, strict=True) if names & wanted] or texts)[-1]


def _named_in(suite: list[bytes], names: set[str]) -> set[str]:
    encoded = {name.encode() for name in names}
    return {word.decode() for text in suite for word in encoded.intersection(text.translate(_WORDS_ONLY).split())}


def early_exit(content: str, name: str) -> str | None:
    """A call by which a library would end its suite with success."""
    code = _COMMENT_OR_STRING.sub(" ", content)
    return call[0] if _is_library(code, name) and (call := _SUCCESSFUL_EXIT.search(code)) else None


def _is_library(content: str, name: str) -> bool:
    """Whether the answer is code that a suite calls in its own process, rather than a program."""
    if name.endswith(_COMPILED):
        return not re.search(r"\b[mM]ain ?\(", content)
    return name.endswith((".js", ".mjs", ".cjs", ".ts")) and bool(re.search(r"\bexports?\b", content))
