"""The monitor's delay and false alarms, beside alibi-detect's online MMD, and its alarms on two real streams."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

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
RUNS = 12  # of each stream that never changes
STREAMS = {"Manual tweets": 0.15, "Out of scope": 0.1, "New intent": 0.04, "Spam": 0.04, "More negative": 0.5}
Draw = Callable[[np.random.Generator], tuple[pd.DataFrame, pd.DataFrame]]  # gives a stream and its reference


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


def by_day(windows: list[pd.DataFrame]) -> pd.DataFrame:
    days = pd.date_range("2020-01-01", periods=len(windows))
    return pd.concat([window.assign(time=day) for window, day in zip(windows, days, strict=True)], ignore_index=True)


def unsteady_vectors(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Windows of 3 to 300 rows. A fifth are popular ones, and rows of one kind come in bursts of ten."""
    sizes, popular = np.geomspace(3, 300, 400).astype(int), 2 + rng.normal(size=(50, 8))

    def window(size: int) -> pd.DataFrame:
        rows = np.where(rng.random((size, 1)) < 0.2, popular[rng.integers(50, size=size)], rng.normal(size=(size, 8)))
        frame = pd.DataFrame({"vector": [*rows], "label": rows[:, 1] + rng.normal(size=size) > 0})
        return frame.loc[frame.index.repeat(np.where(rows[:, 0] < -1.5, 10, 1))]

    return by_day([*map(window, rng.permutation(sizes))]), window(200)


def unsteady_tweets(tweets: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Windows of 10 to 200 draws, with replacement. A tenth are bursts of copies and near copies, and 2% are blank."""

    def window(size: int) -> pd.DataFrame:
        rows = []
        for text, label in tweets.sample(size, replace=True, random_state=rng).to_numpy():
            forms = rng.integers(3, size=rng.geometric(0.2)) if rng.random() < 0.1 else [0]
            rows += [(" ", label)] if rng.random() < 0.02 else [(retold(text)[form], label) for form in forms]
        return pd.DataFrame(rows, columns=["text", "label"])

    return by_day([*map(window, rng.permutation(np.geomspace(10, 200, 200).astype(int)))]), window(REFERENCE)


def run_length(draw: Draw, run: int, **options: Any) -> dict[str, Any]:
    """How many windows a stream has, and the kind and the window, counted from 1, of its first alarm."""
    result = shift140.monitor(*draw(np.random.default_rng([3, run])), "time", "1d", label_column="label", **options)
    first = {"kind": result.alarms[0]["kind"], "window": result.alarms[0]["window"] + 1} if result.alarms else None
    return {"windows": len(result.windows), "first alarm": first}


def timeline(data: Any, **options: Any) -> dict[str, Any]:
    """A monitor's windows and alarms, without any row's text."""
    with patch("shift140.render.changes.excerpt", return_value="a row"):  # a name may quote one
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
    tweets = load_corpus(data / "sentiment140").source[["text", "label"]].sample(11_000, random_state=1)
    crises = sample(data, "crisis_domain")
    boston = crises[crises["domain"] == "Boston_Bombings"][["text", "time"]]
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
        **{f"quiet: Vectors, {run}": partial(run_length, unsteady_vectors, run, max_rows=100) for run in range(RUNS)},
        **{f"quiet: Tweets, {run}": partial(run_length, partial(unsteady_tweets, tweets), run) for run in range(RUNS)},
    }
    for name, measure in measures.items():
        found = kept(out / "streams.json", name, measure)
        print(name, found.get("summary", found))


if __name__ == "__main__":
    typer.run(main)
