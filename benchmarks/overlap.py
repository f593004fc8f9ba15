"""The 13-gram overlap that evaluation harnesses use. Usage: python overlap.py ITEMS.jsonl CORPUS.jsonl"""

import json
import string
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

PLAIN = str.maketrans(string.ascii_uppercase, string.ascii_lowercase, string.punctuation)


def ngrams(text: str) -> Iterator[tuple[str, ...]]:
    words = text.translate(PLAIN).split()
    return zip(*(words[start:] for start in range(13)), strict=False)


def overlap(items: list[str], corpus: Iterable[str]) -> list[int]:
    """The items that share thirteen words in a row with a corpus, without case or punctuation."""
    sought = {ngram for text in items for ngram in ngrams(text)}
    found = {ngram for text in corpus for ngram in sought.intersection(ngrams(text))}
    return [at for at, text in enumerate(items) if not found.isdisjoint(ngrams(text))]


if __name__ == "__main__":
    with Path(sys.argv[1]).open() as first, Path(sys.argv[2]).open() as second:
        items, corpus = ((json.loads(line)["text"] for line in file) for file in (first, second))
        print(len(overlap(list(items), corpus)))
