"""What GSM8K, MATH, SVAMP, HotpotQA and verl's files keep in their own ways."""

import json
import re
from typing import Any

from ..math_text import CALCULATOR_MARK, final_answers
from .code import read_cases
from .row import Row

_GSM8K_ENDING = re.compile(r"(?:\A|\s)####[ \t]*(.*)\Z")
_THOUSANDS = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_BOX = re.compile(r"\\(?:boxed|fbox)\b")
_VERL_KINDS = {
    "math": re.compile(
        r"openai/gsm8k|lighteval/MATH|DigitalLearningGmbH/MATH-lighteval|HuggingFaceH4/MATH-500"
        r"|math|math_dapo.*|aime.*|numina_.*"
    ),
    "python": re.compile("codecontests|apps|codeforces|taco"),
    "text": re.compile("searchR1_.*"),
}


def gsm8k(row: Row) -> None:
    if "####" not in row.reference or row.reference.startswith(('{"', '["', "[{")):
        return
    if ending := _GSM8K_ENDING.search(row.reference):
        row.columns.setdefault("solution", CALCULATOR_MARK.sub("", row.reference))
        row.reference = ending[1].replace(",", "") if _THOUSANDS.fullmatch(ending[1]) else ending[1]
        row.kind = "math"


def worked_solution(row: Row, key: str) -> None:
    """In MATH the answer is boxed in the solution. In TRL's examples the solution is the answer."""
    solution = row.record[key]
    if not isinstance(solution, str):
        return
    boxed = list(_BOX.finditer(solution))
    if boxed and row.kind is None:
        row.kind = "math"
    if row.answer_key == key:
        row.columns["solution"] = solution
        if boxed and row.kind == "math":
            row.reference = "".join(final_answers(solution[boxed[-1].start() :]))


def svamp(row: Row, body_key: str) -> None:
    body, question = row.text(body_key, row.record[body_key]).strip(), row.messages[-1]["content"]
    row.ask(f"{body} {question}" if body.endswith((".", "?", "!")) else f"{body}. {question}")
    row.kind, row.reference = "math", row.reference.removesuffix(".0")


def hotpotqa(row: Row, key: str) -> None:
    context = row.columns[key]
    match row.parsed(key, context) if row.find("supporting_facts") else context:
        case {"title": list(titles), "sentences": list(texts)} if len(titles) == len(texts):
            pages = list(zip(titles, texts, strict=True))
        case [_, *_] as pages if all(isinstance(p, list) and len(p) == 2 and isinstance(p[1], list) for p in pages):
            pass
        case _:
            return
    row.take(key)
    row.kind = "text"
    row.columns["documents"] = [
        {"title": row.text(key, title), "text": " ".join(part.strip() for part in row.texts(key, sentences))}
        for title, sentences in pages
    ]


def verl(row: Row, key: str) -> None:
    reward_model, source_key = row.parsed(key, row.columns[key]), row.find("data_source")
    truth = reward_model.get("ground_truth") if isinstance(reward_model, dict) else None
    data_source = str(row.record[source_key]) if source_key else ""
    kind = next((kind for kind, names in _VERL_KINDS.items() if names.fullmatch(data_source)), None)
    row.answer_key = key
    if truth is None:
        return
    match kind, row.parsed(key, truth) if kind == "python" else truth:
        case "python", {"inputs": _, "outputs": _} as cases if not cases.get("fn_name"):
            row.columns["cases"], row.checks = read_cases(row, key, cases), ("cases",)
        case "python", _:  # Calls by `fn_name` follow conventions that only the user's reward function knows.
            row.reference, kind = as_reference(row, key, truth), None
        case "text", {"target": [_, *_] as targets}:
            row.reference, *row.columns["aliases"] = row.texts(key, targets)
        case "text", {"target": str(target)}:
            row.reference = target
        case _:
            row.reference = as_reference(row, key, truth)
    row.kind = kind


def as_reference(row: Row, key: str, value: Any) -> str:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return row.text(key, value).strip()
