"""Contained and reworded copies beside a 13-gram overlap and a plain cosine; sound splits; and a corpus of 1 GB."""

import html
import json
import os
import re
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable
from contextlib import chdir
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from cases import clinc, sample
from harness import RESULTS, kept
from overlap import PLAIN, overlap
from stopwatch import PROGRAM, whole_process

import shift140

DOCUMENT_WORDS, ITEMS, COSINE = 500, 200, 0.8
FORMATS: list[Callable[[str], str]] = [
    lambda text: textwrap.indent(textwrap.fill(text, 40), "> "),
    lambda text: f"<p>{html.escape(text).replace(' ', ' <i>', 2)}</i></p>",
    lambda text: text.translate(PLAIN),
    lambda text: json.dumps({"question": text.upper()}),
]


def scores(found: Iterable[int], is_planted: Any) -> dict[str, float]:
    is_found = np.isin(np.arange(len(is_planted)), list(found))
    right = np.sum(is_found & is_planted)
    return {
        "F1": 2 * right / (is_found.sum() + is_planted.sum()),
        "precision": right / max(1, is_found.sum()),
        "recall": right / is_planted.sum(),
    }


def plant(texts: Iterable[str], documents: list[str]) -> tuple[list[str], list[int]]:
    """The first documents, each with one text after a random sentence, and where each text begins."""
    rng, planted, starts = np.random.default_rng(0), [], []
    for text, document in zip(texts, documents, strict=False):
        start = rng.choice([0, *(found.end() for found in re.finditer(r"[.!?] ", document))])
        planted.append(f"{document[:start]}{text} {document[start:]}")
        starts.append(int(start))
    return planted, starts


def contained(texts: Iterable[str], documents: list[str], formats: list[Callable[[str], str]]) -> dict[str, Any]:
    """Half of some items of twelve words or more stand inside documents."""
    distinct = pd.Series([text for text in dict.fromkeys(texts) if len(text.split()) >= 12])
    items = distinct.sample(frac=1, random_state=0).tolist()[:ITEMS]
    written = [write(text) for write, text in zip(cycle(formats), items[: len(items) // 2], strict=False)]
    corpus, starts = plant(written, documents)
    leaks = shift140.audit(items, corpus=corpus, embed_mb=0).to_dict()["leaks"]
    is_planted = np.arange(len(items)) < len(written)

    def is_placed(leak: dict[str, Any]) -> bool:
        row, start, end = leak["other_position"], leak["other_start"], leak["other_end"]
        return bool(row == leak["position"] and starts[row] <= start < end <= starts[row] + len(written[row]))

    return {
        "shift140": scores((leak["position"] for leak in leaks), is_planted),
        "13-gram overlap": scores(overlap(items, corpus), is_planted),
        "placed": sum(map(is_placed, leaks)) / len(written),
    }


def reworded(pairs: pd.DataFrame, documents: list[str] | None) -> dict[str, Any]:
    """The corpus has rewordings of the first two thirds of the items, and the benchmark is the last two thirds."""
    third = len(pairs) // 3
    items, corpus = pairs["text"].tolist()[third:], pairs["rephrased"].tolist()[: 2 * third]
    corpus = plant(corpus, documents)[0] if documents else corpus
    result = shift140.audit(items, corpus=corpus)
    nearest = (shift140.embed(items) @ shift140.embed(corpus).T).max(axis=1)
    is_planted = np.arange(len(items)) < third
    return {
        "shift140": scores((leak["position"] for leak in result.to_dict()["leaks"]), is_planted),
        "13-gram overlap": scores(overlap(items, corpus), is_planted),
        f"Cosine over {COSINE}": scores(np.flatnonzero(nearest > COSINE), is_planted),
        "trips the gate": "leakage" in result.problems,
    }


def sound(train: pd.Series, test: pd.Series) -> dict[str, Any]:
    found = shift140.audit({"train": train, "test": test}).to_dict()
    kinds = pd.Series([leak["kind"] for leak in found["leaks"]]).value_counts().to_dict()
    nearest = (shift140.embed(test.tolist()) @ shift140.embed(train.tolist()).T).max(axis=1)
    return {
        "rows": len(test),
        "leaks": kinds,
        "searched": found["searched"]["reworded"],
        "beyond chance": found["search"]["is_beyond_chance"],
        f"Cosine over {COSINE}": int(np.sum(nearest > COSINE)),
    }


def speed(items: list[str], documents: list[str]) -> dict[str, Any]:
    """Whole programs, from the files to the answer. The documents come round until there is 1 GB of them."""
    program = Path(__file__).with_name("overlap.py").resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("items.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in items))
        lines = [json.dumps({"text": text}) + "\n" for text in plant(items[:100], documents)[0] + documents]
        with Path("corpus.jsonl").open("w") as file:
            file.writelines(lines[:100])
            while file.tell() < 1e9:
                file.writelines(lines[100:])
        ours = whole_process(PROGRAM, "audit", "items.jsonl", "--corpus", "corpus.jsonl", "--out", "found.json")
        return {
            "items": len(items),
            "cores": os.cpu_count(),
            "shift140": ours | {"found": len(json.loads(Path("found.json").read_bytes())["leaks"])},
            "13-gram overlap": whole_process(sys.executable, program, "items.jsonl", "corpus.jsonl"),
        }


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    only: Annotated[str, typer.Option(help="Measure only the results whose names start so.")] = "",
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each result as it comes."""
    prose = pd.concat([sample(data, name)["text"] for name in ("imdb_errors", "reuters_time")])
    words = " ".join(prose.sample(frac=1, random_state=0)).split()
    documents = [" ".join(words[at : at + DOCUMENT_WORDS]) for at in range(0, len(words), DOCUMENT_WORDS)]
    rephrased = dict(iter(sample(data, "rephrased_items").groupby("domain")))
    sets = {"MMLU's sociology": rephrased["sociology"], "HumanEval": rephrased["humaneval"]}
    banking = [pd.read_csv(data / "banking77" / f"{split}.csv")["text"] for split in ("train", "test")]
    inference = dict(iter(sample(data, "mnli_domain").groupby("split")["text"]))
    splits = {
        "Banking77": banking,
        "CLINC150": [clinc(data, split)["text"] for split in ("train", "test")],
        "MultiNLI": [inference["train"], inference["dev"]],
    }
    items = {name: pairs["text"] for name, pairs in sets.items()} | {name: each[1] for name, each in splits.items()}
    measures: dict[str, Callable[[], Any]] = {}
    for name, texts in items.items():
        measures[f"contained: {name}, word for word"] = partial(contained, texts, documents, [str])
        measures[f"contained: {name}, reformatted"] = partial(contained, texts, documents, FORMATS)
    for name, pairs in sets.items():
        measures[f"reworded: {name}"] = partial(reworded, pairs, None)
        measures[f"reworded: {name}, inside documents"] = partial(reworded, pairs, documents)
    measures |= {f"sound: {name}": partial(sound, *each) for name, each in splits.items()}
    measures["speed"] = partial(speed, inference["train"].tolist()[:10_000], documents)
    for name, measure in measures.items():
        if name.startswith(only):
            print(name, kept(out / "contamination.json", name, measure))


if __name__ == "__main__":
    typer.run(main)
