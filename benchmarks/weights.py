"""What the weights of the twelve statistics are worth, on thirty planted shifts that are not those of cases.py."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from cases import Case, clinc, lines, pool
from harness import ALPHA, RESULTS, embedded_once, kept, sample_of, trial_pool

from shift140.detect.evidence import WEIGHTS, score_splits
from shift140.detect.permutation import draw_splits, split_p_values, surprise

TRIALS, PERMUTATIONS, SIZES = 100, 999, (500, 100)
BASE_ROWS, OTHER_ROWS, OPENING_WORDS = 1200, 400, 30

NAMED = {"shipped": WEIGHTS, "equal": dict.fromkeys(WEIGHTS, 1)}
NAMED |= {f"without {name}": WEIGHTS | {name: 0} for name in WEIGHTS}
# The search tries 1,000 weightings that owe nothing to the shipped one: each weight is a power of 2 from 1/16 to 16.
RANDOM = 2.0 ** np.random.default_rng(0).integers(-4, 5, (1000, len(WEIGHTS)))


def planted(base: pd.Series, other: pd.Series, share: float, change: Callable[[str], str] = str) -> Case:
    """Texts of `base`, of which `share` of the current ones are replaced by changed texts of `other`."""
    usual = pool(base)[:BASE_ROWS]
    return Case(usual, [change(text) for text in pool(other, without=usual)[:OTHER_ROWS]], share, SIZES)


def more(texts: pd.Series, label: str, share: float) -> Case:
    return planted(texts, texts[label], share)


def new(texts: pd.Series, label: str, share: float) -> Case:
    return planted(texts.drop(label), texts[label], share)


def edited(texts: pd.Series, pattern: str, replacement: Any, share: float, count: int = 0) -> Case:
    return planted(texts, texts, share, partial(re.compile(pattern).sub, replacement, count=count))


def opening(texts: pd.Series) -> pd.Series:
    return texts.str.split().str[:OPENING_WORDS].str.join(" ")


def load_shifts(data: Path) -> dict[str, dict[str, Case]]:
    """Three shifts for each of ten datasets. Each series of texts is indexed by the labels that its shifts use."""

    def sample(name: str, label: str = "label") -> pd.DataFrame:
        return pd.read_json(data / f"samples/{name}.jsonl.gz", lines=True).set_index(label)

    def tweets_of(split: str) -> pd.Series:
        return pd.Series(*(lines(data / f"tweeteval/sentiment/{split}_{part}.txt") for part in ("text", "labels")))

    news, reviews = opening(sample("reuters_time")["text"]), opening(sample("imdb_errors")["text"])
    claims = sample("mnli_domain", "domain")["text"].str.rpartition("\n")[2]
    chats = sample("sgd_chat")["messages"].str[0].str["content"]
    languages = sample("sib200_lang", "lang")
    english = languages.loc["eng_Latn"].set_index("label")["text"]
    articles = sample("onestop_long")["text"].str.split(r"(?<=[.?!])\s+").explode()
    snippets = pd.Series({kind: lines(data / f"rt_polarity/rt-polarity.{kind}", "cp1252") for kind in ("pos", "neg")})
    snippets, tweets = snippets.explode(), tweets_of("test")
    banking = pd.read_csv(data / "banking77/test.csv", index_col="category")["text"]
    requests = pd.concat([clinc(data, "val"), clinc(data, "test")]).set_index("intent")["text"]
    travel = json.loads((data / "clinc150/domains.json").read_bytes())["travel"]
    return {
        "Reuters": {
            "More on takeovers": more(news, "acq", 0.25),
            "A new topic, crude oil": new(news, "crude", 0.08),
            "Digits set to zero": edited(news, r"\d", "0", 0.08),
        },
        "MultiNLI": {
            "More fiction": more(claims, "fiction", 0.3),
            "A new genre, travel": new(claims, "travel", 0.18),
            "Articles dropped": edited(claims, r"\b(the|an?) ", "", 0.5),
        },
        "Schema-Guided Dialogue": {
            "More on hotels": more(chats, "Hotels", 0.15),
            "A new service, weather": new(chats, "Weather", 0.04),
            "No final stop": edited(chats, r"[.?!]$", "", 0.15),
        },
        "SIB-200": {
            "A new language, German": planted(english, languages["text"]["deu_Latn"], 0.05),
            "A new topic, health": new(english, "health", 0.1),
            "A new topic, geography": new(english, "geography", 0.12),
        },
        "IMDb": {
            "More negative": more(reviews, "neg", 0.7),
            "Cut short": edited(reviews, r"( \S+){5}$", "", 0.2),
            "A word in capitals": edited(reviews, r"\b[a-z]{5,}\b", lambda word: word[0].upper(), 0.25, count=1),
        },
        "Rotten Tomatoes": {
            "More positive": more(snippets, "pos", 0.7),
            "No space before a comma": edited(snippets, " ,", ",", 0.07),
            "Words swapped in pairs": edited(snippets, r"(\w+) (\w+)", r"\2 \1", 0.4),
        },
        "TweetEval sentiment": {
            "More positive": more(tweets, "2", 0.3),
            "The validation set": planted(tweets, tweets_of("val"), 0.15),
            "Hashtags unmarked": edited(tweets, "#", "", 0.5),
        },
        "Banking77": {
            "More on transfers": planted(banking, banking.filter(like="transfer"), 0.22),
            "A new intent, a lost phone": new(banking, "lost_or_stolen_phone", 0.05),
            "A letter dropped": edited(banking, r"(\w{3})\w(\w)", r"\1\2", 0.3, count=1),
        },
        "CLINC150": {
            "More on travel": planted(requests, requests[travel], 0.2),
            "A new intent, recipes": new(requests, "recipe", 0.06),
            "Thanks added": edited(requests, "$", " thanks", 0.07),
        },
        "OneStopEnglish": {
            "Advanced among elementary": planted(articles["ele"], articles["adv"], 0.7),
            "Elementary among advanced": planted(articles["adv"], articles["ele"], 0.5),
            "A word said twice": edited(articles, r"\b(\w{4,}) ", r"\1 \1 ", 0.6, count=1),
        },
    }


def alarms_by_weighting(case: Case) -> list[int]:
    """How many trials alarm under each named weighting, then each random one. A trial's splits are scored once."""
    roots = np.sqrt([*(list(weights.values()) for weights in NAMED.values()), *RANDOM])
    embed, alarms = embedded_once(case.texts), np.zeros(len(roots), int)
    for trial in range(TRIALS):
        rng = np.random.default_rng(trial)
        sample = sample_of(trial_pool(case, trial), embed, rng)
        splits = draw_splits(sample.units.is_current, PERMUTATIONS, rng)
        scores = score_splits(sample.vectors, sample.writing, sample.units, splits)
        merged = roots @ np.sqrt([surprise(scores[name]) for name in WEIGHTS])  # as joint_p_value does
        alarms += [split_p_values(each)[0] <= ALPHA for each in merged]
    return alarms.tolist()


def compared(data: Path) -> dict[str, Any]:
    """Each shift's alarms. Its fitted weights are the random ones that do best on the other nine datasets."""
    counts = {
        (dataset, name): kept(RESULTS / "weightings.json", f"{dataset}: {name}", partial(alarms_by_weighting, case))
        for dataset, cases in load_shifts(data).items()
        for name, case in cases.items()
    }
    table = pd.DataFrame(counts, [*NAMED, *range(len(RANDOM))]).T
    named, random = table[list(NAMED)], table.drop(columns=list(NAMED))
    fitted = [alarms[random.drop(dataset, level=0).sum().idxmax()] for (dataset, _), alarms in random.iterrows()]
    return {
        "trials": TRIALS,
        "weights": WEIGHTS,
        "best random weights": dict(zip(WEIGHTS, RANDOM[random.sum().argmax()], strict=True)),
        "power of random weights": (random.mean() / TRIALS).describe().round(3).to_dict(),
        "random weights above shipped": int((random.sum() > named["shipped"].sum()).sum()),
        "alarms": named.assign(fitted=fitted).set_axis(table.index.map(": ".join)).to_dict("index"),
    }


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the mean power of each weighting. The counts for the random ones are kept in runs/benchmarks."""
    result = kept(out / "weights.json", "thirty shifts", partial(compared, data))
    power = pd.DataFrame(result["alarms"]).mean(axis=1) / result["trials"]
    print(power.rename("Mean power").to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    typer.run(main)
