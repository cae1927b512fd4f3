"""CPU time of the agent's tools, and how often search finds a HotpotQA question's supporting pages.

python scripts/tool_speed.py hotpotqa_100.json
"""

import argparse
import asyncio
import json
import time
from collections.abc import Callable
from pathlib import Path

import bm25s  # noqa: F401  Its import is no part of indexing.

from weightloop.rollouts.tools.calculator import calculate
from weightloop.rollouts.tools.documents import Document
from weightloop.rollouts.tools.processes import UserProcesses
from weightloop.rollouts.tools.search import Index


def cpu_ms(work: Callable[[], object], count: int = 1) -> str:
    started = time.process_time()
    work()
    return f"{1000 * (time.process_time() - started) / count:.3f} ms"


async def call_functions(count: int) -> None:
    processes = UserProcesses(["os:getcwd"], 60)
    await processes.start()
    await asyncio.gather(*(processes.call("os:getcwd", {}) for _ in range(count)))
    processes.close()


def time_corpus(corpus: list[Document], questions: list[str]) -> None:
    built = []
    building = cpu_ms(lambda: built.append(Index(corpus)))
    searching = cpu_ms(lambda: list(map(built[0].search, questions)), len(questions))
    print(f"{sum(len(page.text) for page in corpus) / 1e6:.1f} MB: index {building}, a search {searching}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hotpotqa", type=Path)
    rows = json.loads(parser.parse_args().hotpotqa.read_bytes())
    pages = [[Document(title, "".join(sentences)) for title, sentences in row["context"]] for row in rows]
    found = [
        {title for title, _ in row["supporting_facts"]} & {page.title for page in Index(own).search(row["question"])}
        for row, own in zip(rows, pages, strict=True)
    ]
    print(f"Searching for the question finds a supporting page for {sum(map(bool, found))} of {len(rows)},", end=" ")
    print(f"and both for {sum(len(titles) > 1 for titles in found)}.")
    print("A task's own index:", cpu_ms(lambda: list(map(Index, pages)), len(pages)))
    for copies in (1, 10, 100):
        time_corpus([page for own in pages for page in own] * copies, [row["question"] for row in rows])
    print("A calculation:", cpu_ms(lambda: [calculate("(2 + 3.5) * 4^2 / 7") for _ in range(1000)], 1000))
    print("A call to a user's function, in this process:", cpu_ms(lambda: asyncio.run(call_functions(5000)), 5000))


if __name__ == "__main__":
    main()
