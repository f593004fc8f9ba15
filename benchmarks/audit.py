"""The audit on planted copies and flipped labels, beside MinHash and Datalab; at scale; and on sound data."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from cases import lines, pool, sample
from harness import RESULTS, kept
from sklearn.metrics import roc_auc_score

import shift140
from shift140.explain.leaks import find_copies
from shift140.inputs.chunks import embed_by_passages
from shift140.inputs.pool import PartPool
from shift140.inputs.reading import read
from shift140.inputs.text import mask_links

Peer = Callable[..., Any]
FLIPPED, LABELLED_ROWS, SOUND_TRIALS = 0.05, 3000, 100


def ask(python: Path, task: str, **arrays: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "task.npz"), **arrays)
        output = subprocess.check_output([python, Path(__file__).with_name("peer_audit.py"), task, path])
    return json.loads(output.splitlines()[-1])


def _word_changed(text: str, words: list[str], rng: np.random.Generator) -> str:
    own = text.split()
    own[rng.integers(len(own))] = words[rng.integers(len(words))]
    return " ".join(own)


def planted_copies(texts: list[str], peer: Peer) -> dict[str, Any]:
    """Three quarters of the texts train. The others test, beside half as many copies, of five kinds in turn."""
    rng, texts = np.random.default_rng(0), [*{mask_links(text): text for text in pool(texts)}.values()]
    train, fresh, words = texts[: len(texts) * 3 // 4], texts[len(texts) * 3 // 4 :], " ".join(texts[:200]).split()
    edits = {
        "exact": str,
        "re-cased": str.upper,
        "prefixed": "Forwarded: {}".format,
        "cut by a tenth": lambda text: text[: round(0.9 * len(text))],
        "a word changed": partial(_word_changed, words=words, rng=rng),
    }
    kinds = np.resize([*edits], len(fresh) // 2)
    test = [edits[kind](text) for kind, text in zip(kinds, train, strict=False)] + fresh
    copies = find_copies(PartPool({"train": read(train, "train"), "test": read(test, "test")}), 0.75)
    found = {"shift140": copies.across(np.arange(2))["row"] - len(train)} | peer("copies", train=train, test=test)
    flags = {tool: np.isin(np.arange(len(test)), rows) for tool, rows in found.items()}
    return {
        tool: {
            "recall": each[: len(kinds)].mean(),
            "precision": each[: len(kinds)].sum() / each.sum(),
            "by kind": pd.Series(each[: len(kinds)]).groupby(kinds).mean().to_dict(),
        }
        for tool, each in flags.items()
    }


def _doubts(rows: pd.DataFrame, peer: Peer) -> dict[str, np.ndarray]:
    """Each tool's score for each row. One that the audit does not list has 0."""
    listed, ours = pd.DataFrame(shift140.audit(rows[["text", "label"]]).to_dict()["doubtful"]), np.zeros(len(rows))
    ours[listed["position"]] = listed["score"]
    theirs = peer(
        "labels",
        vectors=embed_by_passages(shift140.embed, rows["text"].tolist()),
        labels=pd.factorize(rows["label"])[0],
    )
    return {"shift140": ours, "Datalab": np.array(theirs)}


def flipped_labels(rows: pd.DataFrame, peer: Peer) -> dict[str, Any]:
    """The share of real flips among as many top-ranked rows as were flipped."""
    rng, rows = np.random.default_rng(0), rows.drop_duplicates("text").sample(LABELLED_ROWS, random_state=0)
    (labels, classes), count = pd.factorize(rows["label"]), round(FLIPPED * len(rows))
    is_flipped = rng.permutation(len(rows)) < count
    labels = (labels + is_flipped * rng.integers(1, len(classes), len(rows))) % len(classes)
    scores = _doubts(rows.assign(label=labels), peer)
    return {"classes": len(classes)} | {
        tool: is_flipped[np.argsort(-each)[:count]].mean() for tool, each in scores.items()
    }


def checked_labels(data: Path, peer: Peer) -> dict[str, Any]:
    """The AUC on the reviews that people checked, which lie among 1,300 others."""
    reviews = sample(data, "imdb_errors")
    rows = pd.concat([reviews.dropna(subset="is_error"), reviews[reviews["is_error"].isna()][:1300]])
    is_checked = rows["is_error"].notna().to_numpy()
    truth = rows["is_error"][is_checked].astype(bool)
    return {tool: roc_auc_score(truth, each[is_checked]) for tool, each in _doubts(rows, peer).items()}


def at_scale(data: Path) -> dict[str, Any]:
    """The peak memory of the whole command on all of Sentiment140."""
    peak = "import atexit, resource as r, sys; atexit.register(lambda: print(r.getrusage(r.RUSAGE_SELF).ru_maxrss))"
    with tempfile.TemporaryDirectory() as folder:
        arguments = [data / "sentiment140/sentiment140.zip", "--label-column", "1", "--max-rows", "1000"]
        outputs = ["--out", Path(folder, "audit.json"), "--clean", Path(folder, "clean")]
        command = [sys.executable, "-c", f"{peak}; import shift140.cli as c; c.main()", "audit", *arguments, *outputs]
        kilobytes = int(subprocess.check_output(command).splitlines()[-1])
        return {"peak GB": kilobytes * 1024 / 1e9} | counts(json.loads(Path(folder, "audit.json").read_bytes()))


def counts(found: dict[str, Any]) -> dict[str, Any]:
    """An audit's JSON without any text."""
    lists = {key: len(found[key]) for key in ("pairs", "repeats", "conflicts", "doubtful", "shortcuts")}
    return lists | {
        "parts": {part["name"]: part["rows"] for part in found["parts"]},
        "shifted": sum(pair["verdict"] == "shift" for pair in found["pairs"]),
        "leaks": sum(leak["kind"] in ("exact", "near") for leak in found["leaks"]),
        "exact leaks": sum(leak["kind"] == "exact" for leak in found["leaks"]),
        "reviewed": found["reviewed"],
        "worth": found["leak_worth"],
    }


def sound_bills(rows: pd.DataFrame) -> dict[str, Any]:
    """The problems found when 300 distinct rows are split at random."""
    rows, found = rows[~rows["text"].map(mask_links).duplicated()].sample(LABELLED_ROWS, random_state=0), []
    for trial in range(SOUND_TRIALS):
        some = rows.sample(300, random_state=trial)
        found.append(
            [*shift140.audit({"train": some[:180], "dev": some[180:240], "test": some[240:]}, seed=trial).problems]
        )
    return {
        "trials": SOUND_TRIALS,
        "clean": found.count([]),
        "problems": pd.Series(found).explode().value_counts().to_dict(),
    }


def labelled_sets(data: Path) -> dict[str, pd.DataFrame]:
    tweets = {part: lines(data / f"tweeteval/sentiment/test_{part}.txt") for part in ("text", "labels")}
    snippets = {kind: lines(data / f"rt_polarity/rt-polarity.{kind}", "cp1252") for kind in ("pos", "neg")}
    return {
        "Banking77": pd.read_csv(data / "banking77/test.csv").rename(columns={"category": "label"}),
        "TweetEval sentiment": pd.DataFrame({"text": tweets["text"], "label": tweets["labels"]}),
        "Rotten Tomatoes": pd.Series(snippets, name="text").explode().rename_axis("label").reset_index(),
    }


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    peer_python: Annotated[Path, typer.Option(help="The Python of the peers' environment.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each result as it comes."""
    peer, sets = partial(ask, peer_python), labelled_sets(data)
    texts = {
        "Tweets": pd.read_csv(data / "sentiment140/training.sample.csv", header=None, encoding="latin-1")[5],
        "Film snippets": sets["Rotten Tomatoes"]["text"],
        "Banking questions": sets["Banking77"]["text"],
        "Film reviews": sample(data, "imdb_errors")["text"],
        "Articles": sample(data, "onestop_long").query("label == 'adv'")["text"],
    }
    measures = {f"copies: {name}": partial(planted_copies, each.tolist(), peer) for name, each in texts.items()}
    measures |= {f"flips: {name}": partial(flipped_labels, rows, peer) for name, rows in sets.items()}
    measures |= {"scale": partial(at_scale, data), "sound": partial(sound_bills, sets["Rotten Tomatoes"])}
    for name, measure in (measures | {"checked": partial(checked_labels, data, peer)}).items():
        print(name, kept(out / "audit.json", name, measure))


if __name__ == "__main__":
    typer.run(main)
