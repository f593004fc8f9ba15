"""Runs datasketch's MinHash, or cleanlab's Datalab, in their own environment, on what audit.py hands over.

Usage: python peer_audit.py copies|labels TASK.npz. The last line that it prints is the answer, as JSON.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def _flagged(task: Any, shingles: Callable[[str], list[str]], threshold: float) -> list[int]:
    from datasketch import MinHash, MinHashLSH

    train, test = (
        MinHash.bulk([[*map(str.encode, shingles(text.lower()))] for text in task[name]]) for name in ("train", "test")
    )
    index = MinHashLSH(threshold)
    for row, signature in enumerate(train):
        index.insert(row, signature)
    return [row for row, signature in enumerate(test) if index.query(signature)]


def copies(task: Any) -> dict[str, list[int]]:
    """The test rows that have a match: as training corpora are usually cleaned, and with settings for short texts."""

    def of_words(text: str) -> list[str]:
        words = text.split()
        return [" ".join(words[at : at + 5]) for at in range(max(1, len(words) - 4))]

    def of_characters(text: str) -> list[str]:
        return [text[at : at + 5] for at in range(max(1, len(text) - 4))]

    return {"MinHash, words": _flagged(task, of_words, 0.7), "MinHash, characters": _flagged(task, of_characters, 0.6)}


def labels(task: Any) -> list[float]:
    """Each row's doubt, with the classifier and the folds of Datalab's tutorial on text."""
    from cleanlab import Datalab
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    vectors, given = task["vectors"], task["labels"]
    chances = cross_val_predict(LogisticRegression(max_iter=400), vectors, given, method="predict_proba")
    lab = Datalab({"label": given}, label_name="label", verbosity=0)
    lab.find_issues(pred_probs=chances, features=vectors, issue_types={"label": {}})
    return (1 - lab.get_issues("label")["label_score"]).tolist()


if __name__ == "__main__":
    print(json.dumps({"copies": copies, "labels": labels}[sys.argv[1]](np.load(sys.argv[2]))))
