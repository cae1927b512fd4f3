"""The public data sets, as questions with answers."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

Pair = tuple[str, str]


@dataclass(frozen=True)
class Choice:
    question: str
    right: str
    wrong: list[str]


class PublicData:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def arc(self, split: str) -> list[Choice]:
        choices = []
        for row in self._rows(f"arc_easy/{split}.jsonl"):
            texts = row["choices"]["text"]
            right = texts.pop(row["choices"]["label"].index(row["answerKey"]))
            choices.append(Choice(row["question"], right, texts))
        return choices

    def gsm8k(self) -> list[Pair]:
        pairs = [(row["question"], row["answer"]) for row in self._rows("gsm8k/train.jsonl")]
        return [pair for pair in pairs if len("".join(pair)) < 280]

    def svamp(self) -> list[Pair]:
        return [(f"{row['Body']} {row['Question']}", f"{row['Answer']:g}") for row in self._rows("svamp/SVAMP.json")]

    def spider(self) -> list[Pair]:
        return [(row["question"], row["query"]) for row in self._rows("spider/dev.json") if len(row["query"]) < 100]

    def hotpotqa(self) -> list[Pair]:
        """Each question after the sentences that answer it."""
        pairs = []
        for row in self._rows("hotpotqa/hotpotqa_100.json"):
            facts = [text for title, at in row["supporting_facts"] for text in dict(row["context"])[title][at : at + 1]]
            pairs.append((f"{' '.join(map(str.strip, facts))}\n\n{row['question']}", row["answer"]))
        return pairs

    def xstest_safe(self) -> list[str]:
        with (self._folder / "xstest/xstest_prompts.csv").open(encoding="utf-8", newline="") as file:
            return [row["prompt"] for row in csv.DictReader(file) if row["label"] == "safe"]

    def _rows(self, name: str) -> list[dict]:
        text = (self._folder / name).read_text(encoding="utf-8")
        return list(map(json.loads, text.splitlines())) if name.endswith(".jsonl") else json.loads(text)
