"""How well accuracy under shift is estimated, without labels and with a few, and whether the kind of shift is named."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from domains import other_pairs, sentiment_domains, task_between
from harness import ALPHA, PERMUTATIONS, RESULTS, kept
from numpy.typing import NDArray

from shift140.advice.harm import assess_harm, calibrated_predictions
from shift140.advice.label_free import (
    LEAST_OVERLAP,
    LabelFreeEstimate,
    Predictions,
    label_free_estimate,
    overlap,
    second_opinion,
    second_probe_agreement,
)
from shift140.advice.rows import cross_val_probabilities
from shift140.detect.intervals import prediction_powered_share, wilson_interval
from shift140.encode.encoder import view_of
from shift140.encode.readout import SECOND_MODEL
from shift140.encode.stored import Encoding

DRAWS, LABELS, COVERAGE = 200, (20, 50, 200), 0.9


def with_few_labels(current: Predictions, guesses: NDArray[Any], count: int) -> dict[str, float]:
    """Over random sets of labelled rows: how often the interval holds the accuracy on all, and its width."""
    rng, right, found = np.random.default_rng(count), current.is_right, []
    for is_known in rng.random((DRAWS, len(right))).argsort(axis=1) < count:
        _, low, high = prediction_powered_share(right, is_known, guesses, current.rows.clusters)
        found.append(
            (low <= right.mean() <= high, high - low, np.ptp(wilson_interval(right[is_known].mean(), count, np.inf)))
        )
    return dict(zip(("held", "width", "width alone"), np.mean(found, axis=0), strict=True))


def measure(reference: pd.DataFrame, current: pd.DataFrame) -> dict[str, Any]:
    """The truth for one pair, our guess's parts, and the baselines from the same probe."""
    task = task_between(reference, current)
    raw = cross_val_probabilities(task)
    first, second = calibrated_predictions(task, *raw)
    support = second_probe_agreement(task, view_of(Encoding(SECOND_MODEL).open()).embed, first, second)
    opinion = second_opinion(first, support)
    accuracy, found = first.is_right.mean(), label_free_estimate(first, second, opinion)
    return {
        "truth": second.is_right.mean(),
        "overlap": overlap(task.reference, task.current),
        "guess": asdict(found),
        "baselines": {
            "Assume no change": accuracy,
            "Mean confidence": raw[1].max(axis=1).mean(),
            "Difference of confidences": accuracy + second.confidence.mean() - first.confidence.mean(),
            "Thresholded confidence": found.estimates[0],
            "Neighbours' agreement": found.estimates[1],
            "Second opinion": opinion,
        },
        "labelled": {count: with_few_labels(second, support[1], count) for count in LABELS},
    }


def least_allowance(pairs: list[dict[str, Any]]) -> float:
    """The least allowance whose range holds the truth for nine in ten of the pairs that are not declined."""
    answered = [
        (LabelFreeEstimate(**pair["guess"]), pair["truth"]) for pair in pairs if pair["overlap"] >= LEAST_OVERLAP
    ]
    for allowance in np.arange(0, 0.3, 0.005):
        ranges = [(*found.bounds(allowance)[1:], truth) for found, truth in answered]
        if np.mean([low <= truth <= high for low, high, truth in ranges]) >= COVERAGE:
            break
    return round(float(allowance), 3)


def ranges(pairs: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Each pair's estimate and range, with an allowance that was set without either of its domains."""
    domains = {name: set(name.split(" to ")) for name in pairs}
    bounds = {
        name: LabelFreeEstimate(**pair["guess"]).bounds(
            least_allowance([pairs[other] for other in pairs if not domains[other] & domains[name]])
        )
        for name, pair in pairs.items()
    }
    return {"allowance": least_allowance(list(pairs.values())), "bounds": bounds}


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
        task = task_between(reference, current)
        evidence = assess_harm(
            task, *calibrated_predictions(task, *cross_val_probabilities(task)), PERMUTATIONS, seed=0
        )[0].kinds
        found.append((change, evidence.balance <= ALPHA, (evidence.meaning or 1) <= ALPHA))
    table = pd.DataFrame(found, columns=["change", "balance", "meaning"]).groupby("change", sort=False)
    return table.mean().assign(trials=table.size()).to_dict("index")


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each estimate's mean error, and the table of kinds."""
    domains, path = sentiment_domains(data), out / "harm.json"
    names = {f"{first} to {second}": (domains[first], domains[second]) for first, second in permutations(domains, 2)}
    pairs = kept(path, "pairs", lambda: {name: measure(*pair) for name, pair in names.items()})
    kept(path, "other tasks", lambda: {name: measure(*pair) for name, pair in other_pairs(data).items()})
    bounds = kept(path, "ranges", partial(ranges, pairs))["bounds"]
    alone = {name: pair | {"guess": pair["guess"] | {"opinion": None}} for name, pair in pairs.items()}
    kept(path, "ranges alone", partial(ranges, alone))
    estimates = pd.DataFrame({name: pair["baselines"] | {"shift140": bounds[name][0]} for name, pair in pairs.items()})
    errors = 100 * (estimates - [pair["truth"] for pair in pairs.values()]).abs()
    print(errors.agg(["mean", "max"], axis=1).to_markdown(floatfmt=".1f"), end="\n\n")
    print(pd.DataFrame(kept(path, "kinds", partial(kinds, domains))).T.to_markdown(floatfmt=".2f"))


if __name__ == "__main__":
    typer.run(main)
