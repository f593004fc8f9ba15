"""The monitor's delay and false alarms, beside alibi-detect's online MMD, and its alarms on two real streams."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from cases import Case, load_cases, sample
from harness import RESULTS, kept
from numpy.typing import NDArray
from validity import retold

import shift140
from shift140.study.runs.corpus import load_corpus

REFERENCE, WINDOW, QUIET, CHANGED, TRIALS = 1000, 100, 5, 15, 10
STREAMS = {"Manual tweets": 0.15, "Out of scope": 0.1, "New intent": 0.04, "Spam": 0.04, "More negative": 0.5}
Draw = Callable[[np.random.Generator], tuple[pd.DataFrame, Any]]  # gives a stream and its reference


def changing(case: Case, trial: int) -> NDArray[np.intp]:
    """The positions of a stream's texts. The first of the case's texts are the reference of every trial."""
    rng, n_planted = np.random.default_rng([2, trial]), round(case.share * WINDOW)
    windows = (REFERENCE + rng.permutation(len(case.base) - REFERENCE))[: WINDOW * (QUIET + CHANGED)].reshape(
        -1, WINDOW
    )
    windows[QUIET:, :n_planted] = len(case.base) + np.resize(rng.permutation(len(case.other)), (CHANGED, n_planted))
    return rng.permuted(windows, axis=1).ravel()


def delays(case: Case, python: Path) -> dict[str, Any]:
    """For each tool, the window of each trial's first alarm, or None; and where we say that the change began."""
    texts, streams = np.array(case.texts, object), [changing(case, trial) for trial in range(TRIALS)]
    results = (
        shift140.monitor(texts[rows], texts[:REFERENCE], every=WINDOW, seed=at) for at, rows in enumerate(streams)
    )
    firsts = [next(iter(result.alarms), {}) for result in results]
    with tempfile.TemporaryDirectory() as folder:
        vectors = shift140.embed(case.texts)
        usual = np.split(vectors[: len(case.base)], [REFERENCE])
        np.savez(path := Path(folder, "streams.npz"), reference=usual[0], unchanged=usual[1], streams=vectors[streams])
        peers = json.loads(subprocess.check_output([python, Path(__file__).with_name("peer_streams.py"), path]))
    alarms = {"shift140": [each.get("window") for each in firsts]} | peers
    return {"quiet": QUIET, "changed": CHANGED, "alarms": alarms, "since": [each.get("since") for each in firsts]}


def by_day(column: str, rows: Any, sizes: Any) -> pd.DataFrame:
    days = np.repeat(pd.date_range("2020-01-01", periods=len(sizes)), sizes)
    return pd.DataFrame({column: list(rows[: len(days)]), "time": days})


def steady_vectors(rng: np.random.Generator) -> tuple[pd.DataFrame, Any]:
    return by_day("vector", rng.normal(size=(8000, 8)), [20] * 400), rng.normal(size=(200, 8))


def unsteady_vectors(rng: np.random.Generator) -> tuple[pd.DataFrame, Any]:
    """Windows of 3 to 300 rows. A fifth are popular ones, and rows of one kind come in bursts of ten."""
    sizes, popular = np.geomspace(3, 300, 400).astype(int), 2 + rng.normal(size=(50, 8))

    def window(size: int) -> NDArray[np.float64]:
        rows = np.where(rng.random((size, 1)) < 0.2, popular[rng.integers(50, size=size)], rng.normal(size=(size, 8)))
        return rows.repeat(np.where(rows[:, 0] < -1.5, 10, 1), axis=0)

    windows = [*map(window, rng.permutation(sizes))]
    return by_day("vector", np.vstack(windows), [*map(len, windows)]), window(200)


def steady_tweets(tweets: list[str], rng: np.random.Generator) -> tuple[pd.DataFrame, Any]:
    drawn = rng.permutation(np.array(tweets, object))
    return by_day("text", drawn[REFERENCE:], [50] * 200), drawn[:REFERENCE]


def unsteady_tweets(tweets: list[str], rng: np.random.Generator) -> tuple[pd.DataFrame, Any]:
    """Windows of 10 to 200 draws, with replacement. One in ten is a burst of copies and near copies."""

    def window(size: int) -> list[str]:
        bursts = zip(rng.integers(len(tweets), size=size), rng.random(size) < 0.1, strict=True)
        forms = ((tweets[at], rng.integers(3, size=rng.geometric(0.2)) if is_burst else [0]) for at, is_burst in bursts)
        return [retold(text)[form] for text, some in forms for form in some]

    windows = [*map(window, rng.permutation(np.geomspace(10, 200, 200).astype(int)))]
    return by_day("text", [text for each in windows for text in each], [*map(len, windows)]), window(REFERENCE)


def run_lengths(draw: Draw, runs: int, **options: Any) -> dict[str, Any]:
    """The window of each run's first alarm, counted from 1, or None if it had none."""
    results = [shift140.monitor(*draw(np.random.default_rng([3, run])), "time", **options) for run in range(runs)]
    return {
        "promised": results[0].to_dict()["settings"]["false_alarm_every"],
        "windows": len(results[0].windows),
        "first alarms": [result.alarms[0]["window"] + 1 if result.alarms else None for result in results],
    }


def timeline(data: Any, **options: Any) -> dict[str, Any]:
    """A monitor's windows and alarms, without any row's text."""
    found = shift140.monitor(data, **options).to_dict()
    for change in (change for alarm in found["alarms"] for change in alarm["changes"]):
        del change["examples"]
    return {key: found[key] for key in ("summary", "reference", "windows", "alarms")}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    peer_python: Annotated[Path, typer.Option(help="The Python of the peers' environment.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each result as it comes."""
    cases = {name.partition(",")[0]: case for name, case in load_cases(data).items()}
    tweets = load_corpus(data / "sentiment140").source["text"].sample(11_000, random_state=1).tolist()
    crises = sample(data, "crisis_domain")
    boston = crises[(crises["domain"] == "Boston_Bombings") & (crises["time"] < "2013-04-16T06")][["text", "time"]]
    measures = {
        "real: P by week": partial(timeline, data / "sentiment140/training.sample.csv", time_column="3", every="1w"),
        **{
            f"real: Boston by {every}": partial(timeline, boston, time_column="time", every=every)
            for every in ("1h", "15min")
        },
        **{
            f"delay: {name}, {share:.0%}": partial(delays, replace(cases[name], share=share), peer_python)
            for name, share in STREAMS.items()
        },
        "quiet: Vectors": partial(run_lengths, steady_vectors, 12, max_rows=100),
        "quiet: Vectors, with copies and uneven windows": partial(run_lengths, unsteady_vectors, 12, max_rows=100),
        "quiet: Tweets": partial(run_lengths, partial(steady_tweets, tweets), 12),
        "quiet: Tweets, with copies and uneven windows": partial(run_lengths, partial(unsteady_tweets, tweets), 12),
    }
    for name, measure in measures.items():
        found = kept(out / "streams.json", name, measure)
        print(name, found.get("summary", found))


if __name__ == "__main__":
    typer.run(main)
