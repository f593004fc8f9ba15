"""What each statistic is worth, and whether any weights beat equal ones, on the shifts that are there to develop on."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from harness import ALPHA, PERMUTATIONS, RESULTS, Bench, kept, trial_pool
from shifts import TRIALS, Shift, generate

from shift140.detect.permutation import draw_splits, fixed_generator, inverse_p_values, split_p_values
from shift140.detect.shift_test import permutation_test
from shift140.detect.statistics import STATISTICS, prepare_statistics, score_splits

NAMES = [name for name in STATISTICS if name != "classes"]  # which needs labels, and is measured by carryover.py
NAMED = {"shipped": np.ones(len(NAMES))} | {f"without {name}": np.not_equal(NAMES, name) for name in NAMES}
NAMED |= {f"only {name}": np.equal(NAMES, name) for name in NAMES}
RANDOM = 2.0 ** np.random.default_rng(0).integers(-3, 4, (500, len(NAMES)))  # each a power of 2 from 1/8 to 8


def alarms_by_weighting(shift: Shift) -> dict[str, Any]:
    """How many trials alarm under each weighting. A trial's splits are scored once for all of them."""
    roots, bench = np.sqrt([*NAMED.values(), *RANDOM]), Bench(shift.case.texts)
    alarms, one_view = np.zeros(len(roots), int), 0
    for trial in range(TRIALS):
        sample = bench.sample(trial_pool(shift.at(trial), trial), rng := fixed_generator())
        splits = draw_splits(sample.units.is_current, PERMUTATIONS, rng)
        scores = score_splits(prepare_statistics(sample), splits)
        inverses = [inverse_p_values(scores[name]) if name in scores else np.zeros(splits.shape[1]) for name in NAMES]
        alarms += [split_p_values(merged)[0] <= ALPHA for merged in roots @ np.sqrt(inverses)]  # as joint_p_value does
        if shift.kind == "class mix":
            likeness = sample.likeness and sample.likeness[:, :1]
            first_only = replace(sample, features=replace(sample.features, second=None), likeness=likeness)
            one_view += permutation_test(first_only, PERMUTATIONS, rng).p_value <= ALPHA
    return {"alarms": alarms.tolist(), "one view": one_view if shift.kind == "class mix" else None}


def compared(data: Path) -> dict[str, Any]:
    """Each shift's alarms. Its fitted weights are the random ones that do best on the other datasets."""
    shifts = generate(data, "develop")
    found = {
        name: kept(RESULTS / "weightings.json", name, partial(alarms_by_weighting, each))
        for name, each in shifts.items()
    }
    table = pd.DataFrame({name: each["alarms"] for name, each in found.items()}, [*NAMED, *range(len(RANDOM))]).T
    random, datasets = table.drop(columns=list(NAMED)), table.index.str.split().str[0].str.strip(":")
    fitted = [random.iloc[at][random[datasets != dataset].sum().idxmax()] for at, dataset in enumerate(datasets)]
    more = {"kind": [each.kind for each in shifts.values()], "one view": [each["one view"] for each in found.values()]}
    named = table[list(NAMED)].assign(fitted=fitted, **{name: np.array(each, object) for name, each in more.items()})
    return {
        "trials": TRIALS,
        "best": dict(zip(NAMES, RANDOM[random.sum().argmax()], strict=True)),
        "alarms": named.to_dict("index"),
    }


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the power of each weighting, by kind of shift."""
    table = pd.DataFrame(kept(out / "ablation.json", "develop", partial(compared, data))["alarms"]).T
    power = table.drop(columns="kind").astype(float) / TRIALS
    print(power.groupby(table["kind"]).mean().T.assign(all=power.mean()).to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    typer.run(main)
