"""Generates shifts of nine kinds, and the faults of a pipeline, from every dataset, by rules that look at no result.

The datasets are dealt into two parts. The test is developed on one, and its power is reported on the other. No edit is
used in both, though their kinds are alike, and only the second has shifts of language. Of the datasets behind cases.py
and shapes.py, the first has CLINC150, and the IMDb reviews from which a late passage takes its words.
"""

import html
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import cycle
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from cases import Case, clinc, lines, sample

from shift140.study.data import clean_tweet

Part = Literal["develop", "report"]
Edit = Callable[[str, np.random.Generator], str]

# The share of the current rows that a shift of each kind replaces, with 100 current rows. Trials take turns at half,
# all and twice that, so a shift is neither always nor never found, and no test has had a say in its size.
SHARES = {"topic": 0.08, "narrow topic": 0.04, "class mix": 0.3, "source": 0.08, "time": 0.3}
SHARES |= {"style": 0.15, "length": 0.2, "corruption": 0.2, "language": 0.03}
LONG = 400  # characters, in the median text of a dataset
STRENGTHS, TRIALS = (0.5, 1, 2), 18
SIZES, LONG_SIZES = [(400, 100), (150, 150), (300, 50)], [(150, 50)]
USUAL_ROWS, LONG_USUAL_ROWS, OTHER_ROWS, LONG_OTHER_ROWS = 800, 300, 150, 50


def _some(pattern: str, change: Callable[[str], str], count: int = 1) -> Edit:
    """What changes `count` of the pattern's matches, chosen at random."""

    def edit(text: str, rng: np.random.Generator) -> str:
        chosen = set(rng.permutation([match.start() for match in re.finditer(pattern, text)])[:count].tolist())
        return re.sub(pattern, lambda match: change(match[0]) if match.start() in chosen else match[0], text)

    return edit


def _all(pattern: str, replacement: str) -> Edit:
    return lambda text, _: re.sub(pattern, replacement, text)


_WORD, _LONG_WORD = r"\b[a-z]{4,}\b", r"\b[a-z]{6,}\b"
_SPELLINGS = {"and": "&", "you": "u", "are": "r", "for": "4", "with": "w/", "because": "cos", "about": "abt"}
_SYNONYMS = {"but": "yet", "about": "around", "very": "really", "also": "likewise", "will": "shall", "said": "stated"}
_SYNONYMS |= {"can": "may", "many": "numerous", "need": "require", "want": "wish", "when": "once", "like": "enjoy"}


def _swapped(words: dict[str, str], count: int) -> Edit:
    return _some(rf"\b({'|'.join(words)})\b", words.__getitem__, count)


def _replaced(text: str, rng: np.random.Generator) -> str:
    """Six words, each replaced by a random one of the project's own example."""
    words = re.findall(_WORD, files("shift140").joinpath("assets/example.csv").read_text(encoding="utf-8"))
    return _some(_WORD, lambda _: words[rng.integers(len(words))], 6)(text, rng)


EDITS: dict[Part, dict[str, dict[str, Edit]]] = {
    "develop": {
        "style": {
            "A word in capitals": _some(_WORD, str.upper),
            "No final stop": _all(r"\W+$", ""),
            "Thanks added": _all("$", " thanks"),
            "Abbreviations": _swapped(_SPELLINGS, 2),
            "Articles dropped": _all(r"\b(the|an?) ", ""),
        },
        "corruption": {
            "A letter dropped": _some(_LONG_WORD, lambda word: word[:3] + word[4:]),
            "Two words swapped": _some(r"\w+ \w+", lambda pair: " ".join(pair.split()[::-1]), 2),
            "A scanner's mistake": _some(r"(?<=\w)[mdh]", {"m": "rn", "d": "cl", "h": "b"}.__getitem__, 2),
            "A space lost": _some(r"(?<=\w) (?=\w)", lambda _: ""),
            "Marks escaped": lambda text, _: html.escape(text),
        },
    },
    "report": {
        "style": {
            "Some words capitalised": _some(_WORD, str.title, 2),
            "No commas or apostrophes": _all("[,']", ""),
            "A greeting added": _all("^", "hi "),
            "Synonyms": _swapped(_SYNONYMS, 2),
            "Little words dropped": _all(r"\b(is|to|of|that) ", ""),
        },
        "corruption": {
            "A letter doubled": _some(_LONG_WORD, lambda word: word[:3] + word[2:]),
            "A word said twice": _some(_WORD, lambda word: f"{word} {word}"),
            "A neighbouring key": _some(r"(?<=\w)[eat]", {"e": "w", "a": "s", "t": "y"}.__getitem__),
            "A word split": _some(_LONG_WORD, lambda word: f"{word[:3]} {word[3:]}"),
            "The end cut off": lambda text, _: text[: len(text) * 4 // 5].strip(),
        },
    },
}
# For long texts, in which two changed words would be too few for anything to find.
FEW_WORDS: dict[Part, dict[str, Edit]] = {
    "develop": {
        "Six abbreviations": _swapped(_SPELLINGS, 6),
        "Six letters dropped": _some(_LONG_WORD, lambda word: word[:3] + word[4:], 6),
        "Six words replaced": _replaced,
        "Six articles misspelt": _swapped({"the": "teh", "and": "adn", "that": "taht"}, 6),
    },
    "report": {
        "Six synonyms": _swapped(_SYNONYMS, 6),
        "Six letters doubled": _some(_LONG_WORD, lambda word: word[:3] + word[2:], 6),
    },
}

_NOTICE = "This message and any attachments are confidential. If it has reached you in error, please delete it at once."
FAULT_SHARE = 0.05
# What a pipeline does to a text, given the usual lengths' upper quartile in characters and in words.
FAULTS: dict[Part, dict[str, Callable[[str, int, int], str]]] = {
    "develop": {
        "A limit on length": lambda text, characters, _: text[:characters],
        "A wrong encoding": lambda text, *_: text.replace("'", "\u2019").encode().decode("cp1252", "replace"),
        "Markup left in": lambda text, *_: f"<p>{text}</p>",
        "A footer": lambda text, *_: f"{text} {_NOTICE} We accept no liability for any virus or loss.",
        "A field doubled": lambda text, *_: f"{text} {text}",
    },
    "report": {
        "A limit on length": lambda text, characters, _: text if len(text) <= characters else f"{text[:characters]}...",
        "A limit on words": lambda text, _, words: " ".join(text.split(" ")[:words]),
        "A wrong encoding": lambda text, *_: text.replace(" ", "\u00a0", 1).encode().decode("latin-1"),
        "Markup left in": lambda text, *_: re.sub(_LONG_WORD, r"[b]\g<0>[/b]", text, count=1),
        "A footer": lambda text, *_: f"{text} Sent from my phone",
        "A field doubled": lambda text, *_: f"{text}\n{text}",
    },
}


@dataclass(frozen=True)
class Source:
    """A dataset's rows, with `text` and `label`, and whatever other rows could turn up among them."""

    rows: pd.DataFrame
    new: list[str] = field(default_factory=list)  # labels to hold back, as new topics
    more: list[str] = field(default_factory=list)  # labels to make more common
    others: dict[tuple[str, str], pd.Series] = field(default_factory=dict)  # by kind and name
    narrow: list[str] = field(default_factory=list)  # values of the column `subject` to hold back


def _table(texts: object, labels: object) -> pd.DataFrame:
    return pd.DataFrame({"text": np.asarray(texts, object), "label": np.asarray(labels, str)})


def _tweeteval(data: Path, task: str, split: str) -> pd.DataFrame:
    texts, labels = (lines(data / f"tweeteval/{task}/{split}_{part}.txt") for part in ("text", "labels"))
    return _table([clean_tweet(text, whitespace="collapse") for text in texts], labels)


def _to_develop(data: Path) -> dict[str, Source]:
    news, reviews, claims = (sample(data, name) for name in ("reuters_time", "imdb_errors", "mnli_domain"))
    is_early, headlines = (
        news["time"] < "1987-04",
        news.assign(text=news["text"].str.partition("\n")[0], subject=news["label"]),
    )
    hypotheses = _table(claims["text"].str.rpartition("\n")[2], claims["domain"])
    sentences = reviews.assign(text=reviews["text"].str.extract(r"[.!?] ([A-Z][^.!?<]{20,200}[.!?])")[0]).dropna(
        subset="text"
    )
    snippets = pd.concat(
        _table(texts := lines(data / f"rt_polarity/rt-polarity.{kind}", "cp1252"), [kind] * len(texts))
        for kind in ("pos", "neg")
    )
    requests = pd.concat([clinc(data, "val"), clinc(data, "test")])
    domain = {i: name for name, each in json.loads((data / "clinc150/domains.json").read_bytes()).items() for i in each}
    as_snippets = sentences["text"].str.lower().str.replace(r"([.,!?])", r" \1", regex=True)
    months = {"June": news["time"].str.startswith("1987-06"), "October": news["time"].str.startswith("1987-10")}

    def later(rows: pd.DataFrame) -> dict[tuple[str, str], pd.Series]:
        return {("time", month): rows["text"][is_in] for month, is_in in months.items()}

    return {
        "Reuters stories": Source(news[is_early], ["crude", "ship"], ["acq"], later(news)),
        "Reuters headlines": Source(
            headlines[is_early], ["trade", "coffee"], ["acq", "earn"], later(headlines), ["gold", "sugar"]
        ),
        "IMDb reviews": Source(reviews, [], ["neg", "pos"]),
        "IMDb sentences": Source(sentences, [], ["neg", "pos"], {("source", "MultiNLI"): hypotheses["text"]}),
        "Rotten Tomatoes": Source(snippets, [], ["neg", "pos"], {("source", "IMDb"): as_snippets}),
        "MultiNLI": Source(hypotheses, ["travel", "government"], ["fiction"], {("source", "IMDb"): sentences["text"]}),
        "TweetEval sentiment": Source(
            _tweeteval(data, "sentiment", "test"),
            more=["0", "2"],
            others={("source", "The validation set"): _tweeteval(data, "sentiment", "val")["text"]},
        ),
        "CLINC150": Source(
            _table(requests["text"], requests["intent"].map(domain)).assign(subject=requests["intent"].to_numpy()),
            ["travel", "home"],
            ["banking", "small_talk"],
            {
                ("source", "MultiNLI"): hypotheses["text"].str.lower().str.rstrip("."),
                ("source", "IMDb"): sentences["text"].str.lower().str.rstrip("."),
            },
            narrow=["recipe", "tire_pressure", "w2", "translate", "credit_score"],
        ),
    }


def _to_report(data: Path) -> dict[str, Source]:
    tweets = pd.read_csv(data / "sentiment140/training.sample.csv", header=None, encoding="latin-1")
    is_june = tweets[2].str.contains("Jun")
    tweets = _table([clean_tweet(text, whitespace="collapse") for text in tweets[5]], tweets[0])
    amazon, yelp, films = (
        _table(*zip(*(line.rsplit("\t", 1) for line in lines(data / f"uci_sentiment_sentences/{name}")), strict=True))
        for name in ("amazon_cells_labelled.txt", "yelp_labelled.txt", "imdb_labelled.txt")
    )
    messages = _table(
        *[*zip(*(line.split("\t", 1) for line in lines(data / "sms_spam/SMSSpamCollection")), strict=True)][::-1]
    )
    banking = pd.read_csv(data / "banking77/test.csv")
    themes = banking["category"].str.extract("(transfer|top_up|exchange|pin|card)")[0].fillna("other")
    hate, irony = (_tweeteval(data, task, "train") for task in ("hate", "irony"))
    chats, articles, languages = (sample(data, name) for name in ("sgd_chat", "onestop_long", "sib200_lang"))
    is_train, turns = (
        chats["split"] == "train",
        chats.assign(text=chats["messages"].str[0].str["content"], subject=chats["label"]),
    )
    levels = articles.assign(text=articles["text"].str.split(r"(?<=[.?!])\s+")).explode("text")
    levels = {name: rows.assign(label=rows["group"]) for name, rows in levels.groupby("label")}
    language = dict(iter(languages.groupby("lang")))
    return {
        "Sentiment140": Source(
            tweets[~is_june],
            more=["4"],
            others={("time", "June"): tweets["text"][is_june], ("source", "TweetEval"): irony["text"]},
        ),
        "UCI sentences": Source(
            yelp, more=["0", "1"], others={("source", "Amazon"): amazon["text"], ("source", "IMDb"): films["text"]}
        ),
        "TweetEval hate": Source(hate, more=["1"], others={("source", "Irony"): irony["text"]}),
        "TweetEval irony": Source(irony, more=["1"], others={("source", "Sentiment140"): tweets["text"]}),
        "Banking77": Source(
            _table(banking["text"], themes).assign(subject=banking["category"]),
            ["exchange", "pin"],
            ["transfer"],
            {("source", "SGD"): turns["text"]},
            narrow=["age_limit", "lost_or_stolen_phone", "terminate_account"],
        ),
        "SMS": Source(messages, more=["ham"], others={("source", "Sentiment140"): tweets["text"]}),
        "SGD openings": Source(turns[is_train], ["Music", "Homes"], ["Flights"], narrow=["RideSharing"]),
        "SGD dialogues": Source(
            chats[is_train], ["Calendar"], ["Events"], {("source", "The test set"): chats["text"][~is_train]}
        ),
        "OneStopEnglish": Source(levels["ele"], others={("style", "The advanced level"): levels["adv"]["text"]}),
        "SIB-200 English": Source(
            language["eng_Latn"],
            ["health"],
            ["politics"],
            {("language", name): language[name]["text"] for name in ("deu_Latn", "spa_Latn")},
        ),
        "SIB-200 Spanish": Source(
            language["spa_Latn"], ["geography"], ["travel"], {("language", "eng_Latn"): language["eng_Latn"]["text"]}
        ),
    }


def _with_passage(texts: list[str], others: list[str], rng: np.random.Generator) -> list[str]:
    """Each text, with forty words of another somewhere inside it. Its own spacing stays, or that would give it away."""
    places = [(text, rng.choice([word.start() for word in re.finditer(r"\S+", text)])) for text in texts]
    return [
        f"{text[:at]}{' '.join(other.split()[:40])} {text[at:]}" for (text, at), other in zip(places, cycle(others))
    ]


def _distinct(texts: pd.Series) -> list[str]:
    found = sorted({text.strip() for text in texts} - {""})
    return [found[at] for at in np.random.default_rng(0).permutation(len(found))]


def _familiar(source: Source) -> list[str]:
    """The texts of the labels and subjects that are not held back."""
    rows = source.rows
    is_held_back = rows["label"].isin(source.new) | rows.get("subject", rows["label"]).isin(source.narrow)
    return _distinct(rows["text"][~is_held_back])


@dataclass(frozen=True)
class Shift:
    """A case at its middle strength, and the label of each of its usual texts."""

    kind: str
    case: Case
    labels: dict[str, str]

    def at(self, trial: int) -> Case:
        share = self.case.share * STRENGTHS[trial % len(STRENGTHS)] * np.sqrt(100 / self.case.sizes[1])
        return Case(self.case.base, self.case.other, min(share, 1), self.case.sizes)


def _shifts(source: Source, part: Part, turn: int, foreign: list[str]) -> Iterator[tuple[str, Shift]]:
    """The dataset's shifts. `turn` picks its edits, and `foreign` has long texts of another dataset."""
    rows, rng = source.rows, np.random.default_rng(turn)
    is_long, subjects = rows["text"].str.len().median() > LONG, rows.get("subject", rows["label"])
    familiar = _familiar(source)
    n_usual, n_other = (LONG_USUAL_ROWS, LONG_OTHER_ROWS) if is_long else (USUAL_ROWS, OTHER_ROWS)
    n_usual = min(n_usual, len(familiar) * 3 // 5)
    usual, spare, labels = (
        familiar[:n_usual],
        familiar[n_usual:],
        dict(zip(rows["text"].str.strip(), rows["label"], strict=True)),
    )
    others = {("topic", f"New: {name}"): _distinct(rows["text"][rows["label"] == name]) for name in source.new}
    others |= {("class mix", f"More: {name}"): [text for text in spare if labels[text] == name] for name in source.more}
    others |= {key: _distinct(texts) for key, texts in source.others.items()}
    others |= {("narrow topic", f"New: {name}"): _distinct(rows["text"][subjects == name]) for name in source.narrow}
    by_length = sorted(spare[: 3 * n_other], key=len, reverse=turn % 2 == 1)
    others["length", ("Shorter", "Longer")[turn % 2]] = by_length[: len(by_length) // 3]
    for kind, edits in {"corruption": FEW_WORDS[part]}.items() if is_long else EDITS[part].items():
        for name in edits if is_long else [[*edits][(2 * turn + step) % len(edits)] for step in range(2)]:
            others[kind, name] = [edits[name](text, rng) for text in spare[:n_other]]
    if is_long:
        others["style", "A foreign passage"] = _with_passage(spare[:n_other], foreign, rng)
    for ((kind, name), texts), sizes in zip(
        others.items(), cycle(LONG_SIZES if is_long else np.roll(SIZES, turn, 0).tolist())
    ):
        other = [text for text in dict.fromkeys(texts) if text and text not in usual][:n_other]
        fitting = min(sizes[0], n_usual - sizes[1]), sizes[1]
        share = min(SHARES[kind], len(other) / (2 * np.sqrt(100 * sizes[1])))
        yield name, Shift(kind, Case(usual, other, share, fitting), {text: labels[text] for text in usual})


def generate(data: Path, part: Part) -> dict[str, Shift]:
    """Every shift of one part, named after its dataset and its change."""
    sources = _to_develop(data) if part == "develop" else _to_report(data)
    donors = ("IMDb reviews", "Reuters stories") if part == "develop" else ("Banking77",)
    shifts = {}
    for turn, (dataset, source) in enumerate(sources.items()):
        texts = _distinct(sources[next(name for name in donors if name != dataset or not donors[1:])].rows["text"])
        foreign = [" ".join(texts[start : start + 5]) for start in range(0, 5 * LONG_OTHER_ROWS, 5)]
        shifts |= {f"{dataset}: {name}": shift for name, shift in _shifts(source, part, turn, foreign)}
    return shifts


def generate_faults(data: Path, part: Part) -> dict[str, Shift]:
    """Each fault of a pipeline in each dataset of one part, where it alters enough texts."""
    shifts = {}
    for dataset, source in (_to_develop(data) if part == "develop" else _to_report(data)).items():
        familiar = _familiar(source)
        if np.median([len(text) for text in familiar]) > LONG:
            continue
        usual = familiar[: min(USUAL_ROWS, len(familiar) * 3 // 5)]
        limits = np.quantile([[len(text), len(text.split())] for text in usual], 0.75, axis=0).astype(int)
        spare = familiar[len(usual) :][: 4 * OTHER_ROWS]
        for name, fault in FAULTS[part].items():
            other = [broken for text in spare if (broken := fault(text, *limits)) != text][: OTHER_ROWS // 3]
            if len(other) >= 200 * FAULT_SHARE:
                sizes = min(SIZES[0][0], len(usual) - SIZES[0][1]), SIZES[0][1]
                shifts[f"{dataset}: {name}"] = Shift(name, Case(usual, other, FAULT_SHARE, sizes), {})
    return shifts
