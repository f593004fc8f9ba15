"""Whether the check's scores and its first change point to the rows that were planted."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from cases import Case, load_cases
from harness import RESULTS, kept
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import shift140

TRIALS, NULL_TRIALS, SEEDS = 20, 100, 10
BORDERLINE = (0.03, 0.08)


def sides(case: Case, trial: int) -> list[list[str]]:
    texts = case.texts
    return [[texts[at] for at in side] for side in case.draw(trial)]


def is_planted(change: dict[str, Any], planted: Any) -> bool:
    """The rule: at least two of a change's first three examples are planted rows."""
    return bool(sum(each["side"] == "current" and planted[each["row"] - 1] for each in change["examples"][:3]) >= 2)


def planted_trial(case: Case, trial: int) -> dict[str, Any]:
    """The scores' AUC beside that of the distance to the reference, and what the first change was."""
    (reference, current), planted = sides(case, trial), case.draw(trial)[1] >= len(case.base)
    result, search = shift140.check(reference, current), NearestNeighbors(n_neighbors=5).fit(shift140.embed(reference))
    first = result.to_dict()["changes"][0] if result.shifted else None
    return {
        "p": result.p_value,
        "scores": round(roc_auc_score(planted, result.scores), 4),
        "distance": round(roc_auc_score(planted, search.kneighbors(shift140.embed(current))[0].mean(axis=1)), 4),
        "kind": first and first["kind"],
        "planted": first and is_planted(first, planted),
    }


def planted_trials(case: Case) -> dict[str, Any]:
    """Each measure for every trial; and for the first borderline one, its p-value under ten seeds."""
    trials = [planted_trial(case, trial) for trial in range(TRIALS)]
    close = [trial for trial, each in enumerate(trials) if BORDERLINE[0] <= each["p"] <= BORDERLINE[1]][:1]
    seeds = [shift140.shift_test(*sides(case, trial), seed=seed).p_value for trial in close for seed in range(SEEDS)]
    return {key: [each[key] for each in trials] for key in trials[0]} | {"share": case.share, "seeds": seeds}


def null_trials(case: Case) -> dict[str, int]:
    """In how many trials anything is listed, and in how many a confirmed change is."""
    kinds = [
        {change["kind"] for change in shift140.check(*sides(case, trial)).to_dict()["changes"]}
        for trial in range(NULL_TRIALS)
    ]
    confirmed = [each - {"unexplained"} for each in kinds]
    return {"trials": NULL_TRIALS, "listed": sum(map(bool, kinds)), "confirmed": sum(map(bool, confirmed))}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each case's mean AUC, or how often a change is listed where there is none."""
    for name, case in load_cases(data).items():
        found = kept(out / "explanations.json", name, partial(planted_trials if case.share else null_trials, case))
        print(name, f"{np.mean(found['scores']):.2f}" if case.share else found)


if __name__ == "__main__":
    typer.run(main)
