"""Labelled sets of texts, for the benchmarks of harm and remedies. nbs/guide/benchmarks.ipynb lists the files."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cases import clinc, lines, sample

import shift140
from shift140.advice.rows import Task, make_task
from shift140.study.data import clean_tweet
from shift140.study.runs.corpus import load_corpus

SIZE = 1000
TWEETS = ("P", "M", "TweetEval")


def domain(texts: list[str], labels: list, *, is_tweets: bool = False) -> pd.DataFrame:
    """Up to `SIZE` distinct texts, with whitespace collapsed, in a random order."""
    cleaned = [clean_tweet(text, whitespace="collapse") if is_tweets else " ".join(text.split()) for text in texts]
    table = pd.DataFrame({"text": cleaned, "label": list(labels)}).query("text != ''").drop_duplicates("text")
    return table.sample(frac=1, random_state=0).head(SIZE).reset_index(drop=True)


def tweeteval(data: Path, task: str, split: str) -> pd.DataFrame:
    """One split of one of TweetEval's tasks."""
    texts, labels = (lines(data / f"tweeteval/{task}/{split}_{kind}.txt") for kind in ("text", "labels"))
    return pd.DataFrame({"text": texts, "label": map(int, labels)})


def sentiment_tables(data: Path, p_size: int) -> dict[str, pd.DataFrame]:
    """The seven domains as they were written, with 1 for positive and 0 for negative, and a sample of P."""
    corpus, semeval = load_corpus(data / "sentiment140"), tweeteval(data, "sentiment", "test").query("label != 1")
    tables = {
        "P": corpus.source.sample(p_size, random_state=0)[["text", "label"]],
        "M": corpus.target,
        "TweetEval": semeval.assign(label=semeval["label"] // 2),
    }
    for name, file in {"Amazon": "amazon_cells", "Yelp": "yelp", "IMDb": "imdb"}.items():
        rows = [line.rpartition("\t") for line in lines(data / f"uci_sentiment_sentences/{file}_labelled.txt")]
        tables[name] = pd.DataFrame([(text, int(label)) for text, _, label in rows], columns=["text", "label"])
    negative, positive = (lines(data / f"rt_polarity/rt-polarity.{kind}", "cp1252") for kind in ("neg", "pos"))
    labels = [0] * len(negative) + [1] * len(positive)
    return tables | {"Rotten Tomatoes": pd.DataFrame({"text": negative + positive, "label": labels})}


def sentiment_domains(data: Path) -> dict[str, pd.DataFrame]:
    """Up to `SIZE` rows of each of the seven domains."""
    tables = sentiment_tables(data, 2 * SIZE)
    return {name: domain(each["text"], each["label"], is_tweets=name in TWEETS) for name, each in tables.items()}


def other_pairs(data: Path) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """Shifts in other tasks, the first two with more than two classes."""
    requests = clinc(data).sample(frac=1, random_state=0)
    subjects = json.loads((data / "clinc150/domains.json").read_bytes())
    place = {intent: (subject, at) for subject, intents in subjects.items() for at, intent in enumerate(intents)}
    subject, at = (requests["intent"].map(lambda intent, part=part: place[intent][part]) for part in (0, 1))
    is_reference = (at < 10) & (np.arange(len(requests)) % 2 == 0)
    is_current = (at >= 5) & (np.arange(len(requests)) % 2 == 1)
    years = (tweeteval(data, "sentiment", split) for split in ("val", "test"))
    return {
        "CLINC's ten subjects, half of the intents new": tuple(
            domain(requests["text"][rows], subject[rows]) for rows in (is_reference, is_current)
        ),
        "TweetEval's three sentiments, validation to test": tuple(
            domain(table["text"], table["label"], is_tweets=True) for table in years
        ),
    } | {
        f"TweetEval's {task}, training to test": tuple(
            domain(table["text"], table["label"], is_tweets=True)
            for table in (tweeteval(data, task, split) for split in ("train", "test"))
        )
        for task in ("irony", "hate")
    }


def task_between(reference: pd.DataFrame, current: pd.DataFrame, precision: str | None = None) -> Task:
    """The rows that the check would draw from two labelled tables."""
    embed = partial(shift140.embed, precision=precision)
    return make_task(reference["text"], reference["label"], current["text"], current["label"], embed)


def with_new_classes(train: pd.DataFrame, traffic: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A reference of twice `SIZE` rows that lacks five classes, and traffic in which they are a fifth of the rows."""
    new = np.random.default_rng(seed).choice(sorted({*train["label"]}), 5, replace=False)
    train, traffic = (table.drop_duplicates("text").sample(frac=1, random_state=seed) for table in (train, traffic))
    fresh = pd.concat([traffic, train]).query("label in @new", local_dict={"new": new}).head(SIZE // 5)
    current = pd.concat([fresh, traffic[~traffic["label"].isin(new)].head(SIZE - len(fresh))])
    return train[~train["label"].isin(new)].head(2 * SIZE), domain(current["text"], current["label"])


def intent_pairs(data: Path, seed: int = 0) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """Banking77 and CLINC150, each with new classes in its traffic."""
    splits = {
        "Banking77": [pd.read_csv(data / f"banking77/{split}.csv") for split in ("train", "test")],
        "CLINC150": [clinc(data, split) for split in ("train", "test")],
    }
    return {
        name: with_new_classes(*(table.set_axis(["text", "label"], axis=1) for table in tables), seed)
        for name, tables in splits.items()
    }


def inference_domains(data: Path) -> dict[str, pd.DataFrame]:
    """`SIZE` pairs of each of MultiNLI's five genres, no two of which have the same first sentence."""
    pairs = sample(data, "mnli_domain").sort_values("split", kind="stable")
    genres = pairs[~pairs["text"].str.split("\n").str[0].duplicated()].groupby("domain").head(SIZE).groupby("domain")
    return {genre: domain(rows["text"].str.replace("\n", " "), rows["label"]) for genre, rows in genres}
