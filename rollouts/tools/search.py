"""The built-in search tool: documents cut into passages, and ranked by BM25."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from pydantic import Field

from ...verifiers.base import Settings
from ...verifiers.task import Task
from .documents import Document, own_documents, read_documents
from .tool import Tool, shorten

# So that the results fit in one observation.
_RESULTS = 3
_PASSAGE_CHARACTERS = 560
_TITLE_CHARACTERS = 90
_CACHED_INDEXES = 2048

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_BREAKS = [re.compile(rf"(?s).*{pattern}") for pattern in (r"\n[ \t]*\n", r"([.!?]\s|。)", r"\n", r"\s")]


class Index:
    def __init__(self, documents: Sequence[Document]) -> None:
        import bm25s

        self._passages = [
            Document(shorten(" ".join(document.title.split()), _TITLE_CHARACTERS), passage)
            for document in documents
            for passage in passages(document.text)
        ]
        self._vocabulary: dict[str, int] = {}
        ids = [
            [self._vocabulary.setdefault(word, len(self._vocabulary)) for word in _words(f"{title} {text}")]
            for title, text in self._passages
        ]
        self._ranker = bm25s.BM25(auto_compile=False)
        if self._vocabulary:
            self._ranker.index((ids, dict(self._vocabulary)), show_progress=False)

    def search(self, query: str) -> list[Document]:
        """The best passages that share a word with the query. Ties go to the earlier one."""
        ids = [self._vocabulary[word] for word in dict.fromkeys(_words(query)) if word in self._vocabulary]
        if not ids:
            return []
        scores, found = self._ranker.get_scores_from_ids(ids), []
        while len(found) < _RESULTS and scores[best := scores.argmax()] > 0:
            found.append(self._passages[best])
            scores[best] = 0
        return found


def passages(text: str) -> Iterator[str]:
    """Each ends at the last paragraph, sentence, line or word that ends in its second half."""
    text, start = text.rstrip(), 0
    while start < len(text):
        end = start + _PASSAGE_CHARACTERS
        if end < len(text):
            breaks = (pattern.match(text, end - _PASSAGE_CHARACTERS // 2, end) for pattern in _BREAKS)
            end = next((found.end() for found in breaks if found), end)
        if passage := " ".join(text[start:end].split()):
            yield passage
        start = end


def _words(text: str) -> list[str]:
    return _WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold())


class _Arguments(Settings):
    query: str = Field(description="A few key words.")


def search_tool(documents: str | None) -> Tool:
    """Without `documents`, each task's own are searched."""
    shared = Index(read_documents(documents)) if documents else None
    index_of = functools.lru_cache(_CACHED_INDEXES)(Index)

    async def run(task: Task, arguments: _Arguments) -> str:
        found = (shared or index_of(own_documents(task, task.origin))).search(arguments.query)
        return "\n".join(f"[{title}] {text}" if title else text for title, text in found) or "(nothing found)"

    return Tool("search", "Search the documents.", _Arguments, run)
