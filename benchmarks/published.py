"""The model that `advise` saves, on three tasks that have published figures. It never sees the test rows."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import typer
from advice import LABELS, calibration_error, split
from cases import sample
from domains import inference_domains, pairs_of
from harness import RESULTS, kept

import shift140
from shift140.encode.encoder import View
from shift140.encode.hardware import detect_hardware

BUDGET = 600


def measure(
    reference: pd.DataFrame, current: pd.DataFrame, tests: dict[str, pd.DataFrame], budget: float | None = None
) -> dict[str, Any]:
    """How long `advise` takes, what it says of its model, and how that does on each of some test sets."""
    start = time.perf_counter()
    with patch.object(View, "uncached", lambda view: view):  # so that a test row is embedded once for all models
        result = shift140.advise(reference, current, text_column="text", label_column="label", budget=budget)
    seconds, advice = time.perf_counter() - start, result.to_dict()["advice"]
    scores = {}
    for name, test in tests.items():
        chances = result.model.predict_proba(test["text"])
        is_right = result.model.classes_[chances.argmax(axis=1)] == test["label"].to_numpy()
        scores[name] = {
            "accuracy": float(is_right.mean()),
            "confidence": float(chances.max(axis=1).mean()),
            "calibration error": calibration_error(chances.max(axis=1), is_right),
        }
    return {
        "seconds": seconds,
        "machine": detect_hardware().name,
        "quoted": advice["expected"]["reference_accuracy"],
        "encoders": [each for each in advice["encoders"] if each["share"]],
        "tests": scores,
    }


def few_shot(data: Path, budget: float | None) -> dict[str, Any]:
    """The published splits. The current set is the training texts again, so no other text is seen."""
    jobs = {}
    for name, rows in sample(data, "fewshot_intents").groupby("domain"):
        splits = {part: each[["text", "label"]] for part, each in rows.groupby("split")}
        for shots in (5, 10):
            train = splits[f"train_{shots}"]
            jobs[f"{name}, {shots} shots"] = partial(measure, train, train[["text"]], {name: splits["test"]}, budget)
    return jobs


def reviews(data: Path) -> dict[str, Any]:
    """The twelve pairs of Amazon's four kinds of goods, with no label of the target."""
    shuffled = sample(data, "amazon4_domain").sample(frac=1, random_state=0)
    domains = {name: rows[["text", "label"]].reset_index(drop=True) for name, rows in shuffled.groupby("domain")}
    jobs = {}
    for name, (source, target) in pairs_of(domains).items():
        given, test = split(target, 0)
        jobs[name] = partial(measure, source, given[["text"]], {name: test})
    return jobs


def inference(data: Path) -> dict[str, Any]:
    """One model for each genre of MultiNLI, given labels of the next genre alone, and scored on all four others."""
    splits = {name: split(rows, LABELS) for name, rows in inference_domains(data).items()}
    whole = sample(data, "mnli_domain")
    whole = whole.assign(text=whole["text"].str.replace("\n", " "))
    jobs = {}
    for source, target in zip(splits, np.roll([*splits], -1), strict=True):
        reference = whole.loc[whole["domain"] == source, ["text", "label"]]
        tests = {f"{source} to {name}": test for name, (_, test) in splits.items() if name != source}
        jobs[f"{source} to {target}"] = partial(measure, reference, splits[target][0], tests)
    return jobs


TASKS = {
    "intents": partial(few_shot, budget=None),
    "intents with a budget": partial(few_shot, budget=BUDGET),
    "reviews": reviews,
    "inference": inference,
}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    only: Annotated[list[str] | None, typer.Option(help=f"Some of: {', '.join(TASKS)}.")] = None,
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each task's mean accuracy."""
    for task in only or TASKS:
        runs = [kept(out / "published.json", f"{task}/{name}", job) for name, job in TASKS[task](data).items()]
        print(f"{task}: {np.mean([score['accuracy'] for run in runs for score in run['tests'].values()]):.1%}")


if __name__ == "__main__":
    typer.run(main)
