"""Sentences of made-up words, for tests that plant a change."""

import numpy as np

WORDS = ["".join(word) for word in np.random.default_rng(0).choice(list("abcdefghijklmnopqrst"), (440, 5))]
USUAL, UNUSUAL = WORDS[:400], WORDS[400:]


def sentences(count, seed, words=USUAL, lengths=(8, 16)):
    rng, words = np.random.default_rng(seed), np.array(words)
    return [" ".join(rng.choice(words, rng.integers(*lengths))) for _ in range(count)]
