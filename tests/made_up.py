"""Sentences of made-up words, for tests that plant a change."""

import numpy as np
import pandas as pd

WORDS = ["".join(word) for word in np.random.default_rng(0).choice(list("abcdefghijklmnopqrst"), (440, 5))]
USUAL, UNUSUAL = WORDS[:400], WORDS[400:]


def sentences(count, seed, words=USUAL, lengths=(8, 16)):
    rng, words = np.random.default_rng(seed), np.array(words)
    return [" ".join(rng.choice(words, rng.integers(*lengths))) for _ in range(count)]


def reviews(count, seed, words=USUAL, *, is_legible=True):
    """Texts whose first word gives their label away, unless they are not legible."""
    labels = np.random.default_rng(seed).choice(["good", "bad"], count).tolist()
    cues = [f"{label} {label} " * is_legible for label in labels]
    return pd.DataFrame({"text": [*map(str.__add__, cues, sentences(count, seed, words, (5, 8)))], "label": labels})
