"""A task that competes with the quick start: the same kinds of question, about a company with other column names.

The prompt shows no schema, so the new names have to be learnt, by the weights that learnt the old ones.
"""

import json
import random
import re
import sqlite3
from contextlib import closing
from itertools import product
from pathlib import Path

import yaml

from weightloop.verifiers.quickstart import KINDS

_RENAMED = {"employees": "staff", "name": "person", "department": "team", "city": "office", "salary": "pay"}
_KINDS = ("salary", "city", "department", "count in place", "highest salary", "total salary")
_FIRST_NAMES = "Anna Bruno Chloe Dan Eva Felix Gina Hugo Ida Joel Kate Liam Mia Noah".split()  # noqa: SIM905
_LAST_NAMES = "Baker Cole Dunn Ford Gray Hill Lane Mills Nash Owen Price Ross Shaw Ward".split()  # noqa: SIM905
_TEAMS = "Payroll Shipping Quality Media Testing Hiring Planning Retail Audit Energy".split()  # noqa: SIM905
_OFFICES = "Oslo Lisbon Prague Cairo Denver Toronto Athens Seoul Milan Dallas".split()  # noqa: SIM905
_QUESTIONS_PER_KIND = 70

_CONFIG = {
    "extends": "quickstart",
    "tasks": {"path": "tasks.jsonl"},
    "agent": {
        "system": "Answer with the value alone.",
        "examples": [
            {"role": "user", "content": "How many employees are there?"},
            {"role": "assistant", "content": "```sql\nSELECT COUNT(*) FROM staff\n```\n"},
            {"role": "user", "content": "Result:\n196"},
            {"role": "assistant", "content": "196"},
        ],
    },
    "stages": ["star"],
    "star": {"tasks": 128, "samples": 1},
}


def write_job(folder: Path) -> Path:
    """The config's path. It is written last, so a folder that has it is whole."""
    job = folder / "job.yaml"
    if job.exists():
        return job
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "staff.sqlite").unlink(missing_ok=True)
    rng, rows = random.Random(0), []
    names = [f"{first} {last}" for first, last in product(_FIRST_NAMES, _LAST_NAMES)]
    people = [(name, rng.choice(_TEAMS), rng.choice(_OFFICES), rng.randrange(200, 900) * 10) for name in names]
    with closing(sqlite3.connect(folder / "staff.sqlite")) as database, database:
        database.execute("CREATE TABLE staff (person TEXT, team TEXT, office TEXT, pay INTEGER)")
        database.executemany("INSERT INTO staff VALUES (?, ?, ?, ?)", people)
    places = [{"department": team, "city": office} for team, office in sorted({person[1:3] for person in people})]
    for query, *phrasings in (KINDS[kind] for kind in _KINDS):
        renamed = re.sub(r"(?<!\{)\b\w+", lambda word: _RENAMED.get(word[0], word[0]), query)
        for slots in rng.sample(
            [{"name": name} for name in names] if "{name}" in query else places, _QUESTIONS_PER_KIND
        ):
            question = rng.choice(phrasings).format(**slots)
            rows.append({"prompt": question, "answer": renamed.format(**slots), "database": "staff.sqlite"})
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    job.write_text(yaml.safe_dump(_CONFIG), encoding="utf-8")
    return job
