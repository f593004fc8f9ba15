"""The pools of public texts, and the trials drawn from them. nbs/guide/benchmarks.ipynb lists the files."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shift140.study.data import clean_tweet
from shift140.study.runs.corpus import load_corpus

POOL_SIZE = 3000


@dataclass(frozen=True)
class Case:
    """Both sides are drawn from `base`, and then `share` of the current rows are replaced by rows of `other`."""

    base: list[str]
    other: list[str]
    share: float
    sizes: tuple[int, int] = (1000, 100)

    @property
    def texts(self) -> list[str]:
        return self.base + self.other

    def draw(self, trial: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The positions in `texts` of a trial's reference and current rows."""
        rng, (n_reference, n_current) = np.random.default_rng([trial, *self.sizes, len(self.other)]), self.sizes
        drawn, n_replaced = rng.permutation(len(self.base))[: n_reference + n_current], round(self.share * n_current)
        drawn[len(drawn) - n_replaced :] = len(self.base) + rng.permutation(len(self.other))[:n_replaced]
        return drawn[:n_reference], drawn[n_reference:]


def pool(texts: Iterable[str], *, without: Iterable[str] = (), is_tweets: bool = False) -> list[str]:
    """Up to 3,000 distinct texts, with whitespace collapsed."""
    cleaned = (clean_tweet(text, whitespace="collapse") if is_tweets else " ".join(text.split()) for text in texts)
    distinct = sorted(set(cleaned) - {"", *without})
    return [distinct[at] for at in np.random.default_rng(0).permutation(len(distinct))[:POOL_SIZE]]


def lines(path: Path, encoding: str = "utf-8") -> list[str]:
    """A file's lines, split at line feeds alone."""
    return path.read_text(encoding=encoding).rstrip("\n").split("\n")


def _with_typos(text: str, rng: np.random.Generator) -> str:
    words = text.split()
    for place, word in enumerate(words):
        if len(word) > 3 and rng.random() < 0.25:
            at = rng.integers(len(word) - 1)
            words[place] = word[:at] + word[at + 1] + word[at] + word[at + 2 :]
    return " ".join(words)


def clinc(data: Path, split: str = "train") -> pd.DataFrame:
    """CLINC150's requests and their intents."""
    return pd.DataFrame(json.loads((data / "clinc150/data_full.json").read_bytes())[split], columns=["text", "intent"])


def sample(data: Path, name: str) -> pd.DataFrame:
    """One of the datasets in `samples`."""
    return pd.read_json(data / f"samples/{name}.jsonl.gz", lines=True)


def load_cases(data: Path) -> dict[str, Case]:
    """Every case of the power table, by name."""
    corpus, rng = load_corpus(data / "sentiment140"), np.random.default_rng(0)
    some = corpus.source.sample(20_000, random_state=0)
    p, requests = pool(some["text"], is_tweets=True), pool(clinc(data)["text"])
    negative = pool(some["text"][some["label"] == 0], without=p, is_tweets=True)
    lowered = [text.lower() for text in pool(some["text"], without=p, is_tweets=True)]
    typos = [_with_typos(text, rng) for text in pool(clinc(data)["text"], without=requests)]
    amazon, yelp = (
        pool(line.rpartition("\t")[0] for line in lines(data / f"uci_sentiment_sentences/{name}_labelled.txt"))
        for name in ("amazon_cells", "yelp")
    )
    hate, irony = (
        [pool(lines(data / f"tweeteval/{task}/{split}_text.txt"), is_tweets=True) for split in ("train", "test")]
        for task in ("hate", "irony")
    )
    banking = pd.read_csv(data / "banking77/train.csv")
    is_new = banking["category"] == "transaction_charged_twice"
    messages = [line.partition("\t") for line in lines(data / "sms_spam/SMSSpamCollection")]
    ham, spam = (pool(text for label, _, text in messages if label == kind) for kind in ("ham", "spam"))
    return {
        "No shift, 1,000 v 20": Case(p, [], 0, (1000, 20)),
        "No shift": Case(p, [], 0),
        "No shift, 200 v 50": Case(requests, [], 0, (200, 50)),
        "Manual tweets, 25%": Case(p, pool(corpus.target["text"], is_tweets=True), 0.25),
        "More negative, 70%": Case(p, negative, 0.7),
        "Yelp, 10% (500 v 100)": Case(amazon, yelp, 0.1, (500, 100)),
        "Hate test, 40%": Case(hate[0], hate[1], 0.4),
        "Irony test, 20%": Case(irony[0], irony[1], 0.2),
        "Out of scope, 20%": Case(requests, pool(clinc(data, "oos_test")["text"]), 0.2),
        "New intent, 5%": Case(pool(banking["text"][~is_new]), pool(banking["text"][is_new]), 0.05),
        "Spam, 5%": Case(ham, spam, 0.05),
        "Typos, 30%": Case(requests, typos, 0.3),
        "Lower-cased, 30%": Case(p, lowered, 0.3),
    }
