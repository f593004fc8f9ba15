"""Labelled sets of texts, for the benchmarks of harm and remedies. nbs/guide/benchmarks.ipynb lists the files."""

import json
from functools import partial
from itertools import permutations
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
Pair = tuple[pd.DataFrame, pd.DataFrame]  # a reference and a current set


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


def event_domains(data: Path) -> dict[str, pd.DataFrame]:
    """Tweets from three emergencies, which are about the emergency or not."""
    tweets = sample(data, "crisis_domain").groupby("domain")
    return {name.split("_")[0]: domain(rows["text"], rows["label"], is_tweets=True) for name, rows in tweets}


def pairs_of(domains: dict[str, pd.DataFrame]) -> dict[str, Pair]:
    """Every ordered pair of some domains."""
    return {f"{one} to {other}": (domains[one], domains[other]) for one, other in permutations(domains, 2)}


def tweeteval_pair(data: Path, task: str, first: str = "train") -> Pair:
    """One split of one of TweetEval's tasks, and its test split."""
    reference, current = (tweeteval(data, task, split) for split in (first, "test"))
    return (
        domain(reference["text"], reference["label"], is_tweets=True),
        domain(current["text"], current["label"], is_tweets=True),
    )


def with_other_mix(table: pd.DataFrame, seed: int) -> Pair:
    """Two halves of one set. The second keeps a quarter of the rows of a random half of the classes."""
    rng = np.random.default_rng(seed)
    shuffled = table.sample(frac=1, random_state=seed)
    reference, current = shuffled[::2], shuffled[1::2]
    classes = sorted(set(table["label"]))
    is_thinned = current["label"].isin(np.roll(classes, seed)[: len(classes) // 2])
    return reference, current[~is_thinned | (rng.random(len(current)) < 0.25)].reset_index(drop=True)


def _subject_pairs(data: Path) -> dict[str, Pair]:
    """From CLINC150: its ten subjects with half of the intents new, and a class whose subject changes."""
    requests = clinc(data).sample(frac=1, random_state=0).reset_index(drop=True)
    intents = json.loads((data / "clinc150/domains.json").read_bytes())
    subject = requests["intent"].map({intent: name for name in intents for intent in intents[name]})
    place = requests["intent"].map({intent: at for each in intents.values() for at, intent in enumerate(each)})
    is_even = requests.index % 2 == 0

    def subjects(rows: pd.Series) -> pd.DataFrame:
        return domain(requests["text"][rows], subject[rows])

    def against_others(name: str, is_other: pd.Series) -> pd.DataFrame:
        rows = [*requests.index[subject == name][: SIZE // 3], *requests.index[is_other][: SIZE // 3]]
        return domain(requests["text"][rows], subject[rows] == name)

    pairs = {"CLINC's subjects": (subjects((place < 10) & is_even), subjects((place >= 5) & ~is_even))}
    is_other = subject.isin(["small_talk", "meta", "utility"])
    for one, other in permutations(["banking", "credit_cards", "work", "travel"], 2):
        pairs[f"CLINC, {one} to {other}"] = (
            against_others(one, is_other & is_even),
            against_others(other, is_other & ~is_even),
        )
        reference, current = pairs[f"CLINC, {one} to {other}"]
        for thinned in (False, True):  # a new subject seldom leaves the shares just as they were
            is_kept = (current["label"] != thinned) | (current.index % 3 > 0)
            pairs[f"CLINC, {one} to {other}, fewer {thinned}"] = (reference, current[is_kept])
    return pairs


def development_pairs(data: Path) -> dict[str, Pair]:
    """Shifts on which to choose constants. No benchmark reports them."""
    stories = sample(data, "reuters_time").sort_values("time")
    stories = stories.assign(text=stories["text"].str[:300])
    early, late = (domain(rows["text"], rows["label"]) for rows in (stories[:2000], stories[-2000:]))
    english = sample(data, "sib200_lang").query("lang.str.startswith('eng')")
    pairs = _subject_pairs(data) | {
        "Reuters": (early, late),
        "Irony": tweeteval_pair(data, "irony"),
        "Three sentiments": tweeteval_pair(data, "sentiment", "val"),
    }
    sets = {name: pairs[name][0] for name in ("CLINC's subjects", "Reuters", "Irony", "Three sentiments")}
    sets["SIB-200"] = domain(english["text"], english["label"])
    for name, table in sets.items():
        pairs |= {f"{name}, mix {seed}": with_other_mix(table, seed) for seed in range(2)}
    for name in ("CLINC's subjects", "Reuters", "SIB-200"):
        reference, current = sets[name][::2], sets[name][1::2]
        for hidden in sets[name]["label"].value_counts().index[1:3]:
            pairs[f"{name}, {hidden} new"] = (reference[reference["label"] != hidden], current)
    return pairs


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
