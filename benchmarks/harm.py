"""How well accuracy under shift is estimated, without labels and with a few, and whether the kind of shift is named."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, partial
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from domains import (
    Pair,
    event_domains,
    intent_pairs,
    pairs_of,
    sentiment_domains,
    task_between,
    tweeteval_pair,
    with_other_mix,
)
from harness import ALPHA, PERMUTATIONS, RESULTS, kept
from numpy.typing import NDArray

from shift140.advice.harm import assess_harm, calibrated_predictions, evaluate_probe
from shift140.advice.label_free import (
    LabelFreeEstimate,
    Predictions,
    label_free_estimate,
    measure_support,
    second_opinion,
    second_probe_agreement,
)
from shift140.advice.rows import cross_val_probabilities
from shift140.detect.intervals import prediction_powered_share, wilson_interval
from shift140.encode.encoder import View, view_of
from shift140.encode.readout import SECOND_MODEL
from shift140.encode.stored import Encoding

DRAWS = 200  # of the labelled rows
LABELS = (20, 50, 200)
FEW_LABELS = 30  # that are to tell two readings apart
FAR_APART = 0.2  # for readings to count as different


@cache
def second_view() -> View:
    return view_of(Encoding(SECOND_MODEL).open())


def with_few_labels(current: Predictions, guesses: NDArray[Any], count: int) -> dict[str, float]:
    """Over random sets of labelled rows: how often the interval holds the accuracy on all, and its width."""
    rng, right, found = np.random.default_rng(count), current.is_right, []
    for is_known in rng.random((DRAWS, len(right))).argsort(axis=1) < count:
        _, low, high = prediction_powered_share(right, is_known, guesses, current.rows.clusters)
        found.append(
            (low <= right.mean() <= high, high - low, np.ptp(wilson_interval(right[is_known].mean(), count, np.inf)))
        )
    return dict(zip(("held", "width", "width alone"), np.mean(found, axis=0), strict=True))


def names_true_reading(second: Predictions, proxy: NDArray[Any], estimate: LabelFreeEstimate) -> float | None:
    """How often a few random labels favour the reading that is nearest the truth; None if the readings are close."""
    accuracies = np.array(list(estimate.readings().values()))
    if np.ptp(accuracies) < FAR_APART:
        return None
    rng = np.random.default_rng(0)
    truest = abs(accuracies - second.accuracy).argmin()
    picks = []
    for is_known in rng.random((DRAWS, len(second.rows))).argsort(axis=1) < FEW_LABELS:
        share = prediction_powered_share(second.is_right, is_known, proxy, second.rows.clusters)[0]
        picks.append(abs(accuracies - share).argmin())
    return float(np.mean(np.array(picks) == truest))


def measure(reference: pd.DataFrame, current: pd.DataFrame) -> dict[str, Any]:
    """The truth for one pair, our guess's parts, and the baselines from the same probe."""
    task = task_between(reference, current)
    raw = cross_val_probabilities(task)
    first, second = calibrated_predictions(task, *raw)
    agreements = second_probe_agreement(task, first, second, second_view().embed)
    opinion = second_opinion(first, agreements)
    support = measure_support(task.reference, task.current)
    found = label_free_estimate(first, second, support, opinion)
    shares = [np.bincount(side.predicted, minlength=task.n_known) / len(side.rows) for side in (first, second)]
    return {
        "truth": second.accuracy,
        "overlap": support.overlap,
        "moved": float(abs(shares[0] - shares[1]).sum() / 2),
        "guess": asdict(found),
        "baselines": {
            "Assume no change": first.accuracy,
            "Mean confidence": raw[1].max(axis=1).mean(),
            "Difference of confidences": first.accuracy + second.confidence.mean() - first.confidence.mean(),
            "Thresholded confidence": found.estimates[0],
            "Neighbours' agreement": found.estimates[1],
            "Second opinion": opinion,
            "Optimal transport": found.transported,
        },
        "labelled": {count: with_few_labels(second, agreements[1], count) for count in LABELS},
        "settled": names_true_reading(second, agreements[1], found),
    }


def tasks(data: Path) -> dict[str, dict[str, Pair]]:
    """Each task's pairs: real shifts, and halves of one set that differ only in their mix of classes."""
    sentiment, events = sentiment_domains(data), event_domains(data)
    intents = {f"{name}, draw {seed}": pair for seed in range(2) for name, pair in intent_pairs(data, seed).items()}
    hate = tweeteval_pair(data, "hate")
    shifted = {"Sentiment": pairs_of(sentiment), "Events": pairs_of(events), "Intents": intents, "Hate": {"Hate": hate}}
    sets = {
        "Sentiment": sentiment,
        "Events": events,
        "Intents": {name: reference for name, (reference, _) in intents.items()},
        "Hate": {"Training": hate[0], "Test": hate[1]},
    }
    return shifted | {
        f"{task}, another mix": {
            f"{name}, mix {seed}": with_other_mix(table, seed) for name, table in tables.items() for seed in range(2)
        }
        for task, tables in sets.items()
    }


def planted(domains: dict[str, pd.DataFrame]) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Halves of one domain with a known change, and pairs of domains that were labelled in the same way."""
    for table in domains.values():
        for seed in range(6):
            first, second = (table.sample(frac=1, random_state=seed)[start::2] for start in (0, 1))
            chance = np.random.default_rng(seed).random(len(second))
            yield "Nothing", first, second
            yield "Half of the positive rows dropped", first, second[(second["label"] == 0) | (chance < 0.5)]
            yield (
                "A fifth of the labels flipped",
                first,
                second.assign(label=second["label"] ^ (chance < 0.2).astype(int)),
            )
    for first, second in permutations(["Amazon", "Yelp", "IMDb"], 2):
        for seed in range(7):
            halves = (domains[name].sample(frac=1, random_state=seed) for name in (first, second))
            one, other = halves
            yield "Half of the rows from another review site", one[:500], pd.concat([one[500:750], other[:250]])


def kinds(domains: dict[str, pd.DataFrame]) -> dict[str, Any]:
    """How often each kind of shift is found, for each kind that was planted."""
    found = []
    for change, reference, current in planted(domains):
        evidence = assess_harm(evaluate_probe(task_between(reference, current)), PERMUTATIONS, seed=0)[0].kinds
        found.append((change, evidence.balance <= ALPHA, (evidence.meaning or 1) <= ALPHA))
    table = pd.DataFrame(found, columns=["change", "balance", "meaning"]).groupby("change", sort=False)
    return table.mean().assign(trials=table.size()).to_dict("index")


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print how often the range holds the truth, and the table of kinds."""
    path = out / "harm.json"
    for task, pairs in tasks(data).items():
        found = kept(path, f"tasks/{task}", lambda pairs=pairs: {name: measure(*pairs[name]) for name in pairs})
        bounds = np.array([LabelFreeEstimate(**pair["guess"]).bounds() for pair in found.values()])
        truth = np.array([pair["truth"] for pair in found.values()])
        n_held = np.sum((bounds[:, 1] <= truth) & (truth <= bounds[:, 2]))
        print(f"{task}: holds {n_held} of {len(truth)}, {100 * np.mean(bounds[:, 2] - bounds[:, 1]):.0f} points wide")
    domains = sentiment_domains(data)
    print(pd.DataFrame(kept(path, "kinds", partial(kinds, domains))).T.to_markdown(floatfmt=".2f"))


if __name__ == "__main__":
    typer.run(main)
