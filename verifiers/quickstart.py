"""The quick start's database and questions: a small invented company, generated from a fixed seed."""

import json
import os
import random
import sqlite3
from contextlib import closing
from itertools import product
from pathlib import Path

from filelock import FileLock

from .base import digest
from .storage import write_atomically

_FIRST_NAMES = "Alice Ben Carla David Elena Frank Grace Henry Irene Jack Karen Leo Maria Nick Olga Paul".split()  # noqa: SIM905
_LAST_NAMES = "Adams Brown Clark Davis Evans Fisher Green Hall Jones King Lewis Moore Parker Reed".split()  # noqa: SIM905
_DEPARTMENTS = "Sales Finance Legal Marketing Research Support Design Security Training Logistics".split()  # noqa: SIM905
_CITIES = "London Paris Berlin Madrid Rome Vienna Dublin Boston Tokyo Sydney".split()  # noqa: SIM905
_QUERIES_PER_KIND = 70
_SECOND_PHRASING_SHARE = 0.25

# Each kind of question: its gold query, then its phrasings.
KINDS = {
    "salary": (
        "SELECT salary FROM employees WHERE name = '{name}'",
        "What is the salary of {name}?",
        "How much does {name} earn?",
        "Tell me {name}'s salary.",
    ),
    "city": (
        "SELECT city FROM employees WHERE name = '{name}'",
        "Which city does {name} work in?",
        "Where is {name} based?",
        "Name the city of {name}.",
    ),
    "department": (
        "SELECT department FROM employees WHERE name = '{name}'",
        "Which department is {name} in?",
        "What department does {name} belong to?",
        "Find the department of {name}.",
    ),
    "count in place": (
        "SELECT COUNT(*) FROM employees WHERE department = '{department}' AND city = '{city}'",
        "How many employees work in {department} in {city}?",
        "Count the {department} staff based in {city}.",
        "What is the number of people in the {department} department in {city}?",
    ),
    "count older": (
        "SELECT COUNT(*) FROM employees WHERE city = '{city}' AND age > {age}",
        "How many employees in {city} are older than {age}?",
        "Count the people in {city} who are over {age}.",
        "In {city}, how many staff have an age above {age}?",
    ),
    "count earning less": (
        "SELECT COUNT(*) FROM employees WHERE department = '{department}' AND salary < {salary}",
        "How many employees in {department} earn less than {salary}?",
        "Count the {department} staff with a salary below {salary}.",
        "In {department}, how many people are paid under {salary}?",
    ),
    "highest salary": (
        "SELECT MAX(salary) FROM employees WHERE department = '{department}' AND city = '{city}'",
        "What is the highest salary in {department} in {city}?",
        "Find the maximum salary of the {department} staff in {city}.",
        "What is the top salary that {department} pays in {city}?",
    ),
    "total salary": (
        "SELECT SUM(salary) FROM employees WHERE department = '{department}' AND city = '{city}'",
        "What is the total salary of {department} employees in {city}?",
        "Add up the salaries of the {department} staff in {city}.",
        "What is the sum of all salaries in {department} in {city}?",
    ),
    "oldest": (
        "SELECT name FROM employees WHERE department = '{department}' AND city = '{city}' ORDER BY age DESC LIMIT 1",
        "Who is the oldest employee in {department} in {city}?",
        "Name the oldest person in the {department} team in {city}.",
        "Which member of {department} in {city} is the oldest?",
    ),
    "budget": (
        "SELECT budget FROM departments WHERE department = '{department}'",
        "What is the budget of the {department} department?",
        "How large is the {department} budget?",
        "Tell me the budget for {department}.",
    ),
    "count budgets": (
        "SELECT COUNT(*) FROM departments WHERE budget > {budget}",
        "How many departments have a budget above {budget}?",
        "Count the departments whose budget is more than {budget}.",
        "What is the number of departments with a budget over {budget}?",
    ),
    "floor": (
        "SELECT floor FROM employees JOIN departments USING (department) WHERE name = '{name}'",
        "On which floor does {name} work?",
        "What floor is the department of {name} on?",
        "Find the floor where {name} sits.",
    ),
}


def _company(rng: random.Random) -> tuple[sqlite3.Connection, list[str]]:
    names = [f"{first} {last}" for first, last in product(_FIRST_NAMES, _LAST_NAMES)]
    rng.shuffle(names)
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE employees (name TEXT, department TEXT, city TEXT, age INTEGER, salary INTEGER)")
    database.execute("CREATE TABLE departments (department TEXT, floor INTEGER, budget INTEGER)")
    places = list(product(_DEPARTMENTS, _CITIES))
    # Ages differ within a place, so that "the oldest" is one person.
    ages = {place: rng.sample(range(21, 66), 45) for place in places}
    for name in names:
        place = rng.choice(places)
        database.execute(
            "INSERT INTO employees VALUES (?, ?, ?, ?, ?)",
            (name, *place, ages[place].pop(), rng.randrange(200, 900) * 10),
        )
    for department, floor in zip(_DEPARTMENTS, rng.sample(range(1, 30), len(_DEPARTMENTS)), strict=True):
        database.execute("INSERT INTO departments VALUES (?, ?, ?)", (department, floor, rng.randrange(100, 900)))
    database.commit()
    return database, names


def _questions(database: sqlite3.Connection, names: list[str], rng: random.Random) -> list[dict[str, str]]:
    choices = {
        "name": names,
        "department": _DEPARTMENTS,
        "city": _CITIES,
        "age": range(25, 60, 5),
        "salary": range(3000, 9000, 500),
        "budget": range(100, 800, 10),
    }
    rows = []
    for kind, (query, *phrasings) in KINDS.items():
        slots = [slot for slot in choices if f"{{{slot}}}" in query]
        fillings = [dict(zip(slots, values, strict=True)) for values in product(*(choices[slot] for slot in slots))]
        # An answer of nothing, or 0, is also what most wrong queries give.
        answerable = [f for f in fillings if (database.execute(query.format(**f)).fetchone() or [None])[0]]
        for filling in rng.sample(answerable, min(_QUERIES_PER_KIND, len(answerable))):
            for phrasing in rng.sample(phrasings, 1 + (rng.random() < _SECOND_PHRASING_SHARE)):
                row = {"prompt": phrasing.format(**filling), "answer": query.format(**filling), "kind": kind}
                rows.append(row | {"database": "company.sqlite"})
    return rows


def _portable(database: bytes) -> bytes:
    """Without the library's version in its header, which would make a run on another machine see changed data."""
    return database[:96] + bytes(4) + database[100:]


def quickstart_tasks() -> Path:
    """The task file, written with its database to the user's cache folder."""
    rng = random.Random(0)
    database, names = _company(rng)
    with closing(database):
        lines = "".join(json.dumps(row) + "\n" for row in _questions(database, names, rng))
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        path = cache / "weightloop" / f"quickstart-{digest(lines, list(database.iterdump()))}" / "tasks.jsonl"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_name(".lock")):  # Several seeds are often started together.
                write_atomically(path.with_name("company.sqlite"), _portable(database.serialize()))
                write_atomically(path, lines.encode())
    return path
