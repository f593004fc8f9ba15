"""What the changes are called, on the generated shifts and faults that the test was not developed on."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer
from explanations import is_planted
from harness import ALPHA, PERMUTATIONS, RESULTS, Bench, kept, trial_pool
from shifts import Shift, generate, generate_faults

from shift140.detect.permutation import fixed_generator
from shift140.detect.sample import Sample
from shift140.detect.shift_test import UNKNOWN_AUC, permutation_test
from shift140.explain.changes import FoundChanges, find_changes, pool_quoter
from shift140.results.schema import to_plain

TRIALS, SHOWN_ROWS = 6, 10


def show_rows(found: FoundChanges, sample: Sample, sheet: Path, shift: str) -> None:
    """Add some random rows of each concept to a sheet, from which a reader can judge its name."""
    with sheet.open("a", encoding="utf-8") as lines:
        for change, each in found:
            if change.kind == "concept":
                rows = each.rows[sample.is_current[each.rows] == (change.gap > 0)]
                texts = [sample.texts[row][:300] for row in fixed_generator().permutation(rows)[:SHOWN_ROWS]]
                print(json.dumps({"shift": shift, "name": change.label, "texts": texts}), file=lines)


def named(name: str, shift: Shift, sheet: Path | None) -> dict[str, Any]:
    """For each trial that rejects, its first change and the concepts that it names."""
    bench, rejected = Bench(shift.case.texts), []
    for trial in range(TRIALS):
        case = shift.at(trial)
        pool, rng = trial_pool(case, trial), fixed_generator()
        sample = bench.sample(pool, rng)
        if permutation_test(sample, PERMUTATIONS, rng).p_value > ALPHA:
            continue
        found = find_changes(sample, pool_quoter(pool, sample), UNKNOWN_AUC, ALPHA)
        first, its_slice = found[0]
        planted = is_planted(to_plain(first, str), case.draw(trial)[1] >= len(case.base))
        concepts = [change.label for change, _ in found if change.kind == "concept"]
        rejected.append({"theme": its_slice.theme, "planted": planted, "concepts": concepts})
        if sheet:
            show_rows(found, sample, sheet, name)
    return {"kind": shift.kind, "trials": TRIALS, "rejected": rejected}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
    sheet: Annotated[Path | None, typer.Option(help="Add each named concept's rows to this JSON Lines file.")] = None,
) -> None:
    """Print how often each kind of shift is found, and then named rightly."""
    for file, shifts in {"faults": generate_faults(data, "report"), "names": generate(data, "report")}.items():
        found = [kept(out / f"{file}.json", name, partial(named, name, each, sheet)) for name, each in shifts.items()]
        trials = pd.DataFrame({"kind": each["kind"]} | trial for each in found for trial in each["rejected"])
        trials["right"] = trials["planted"] & (trials["theme"] != "unexplained")
        power = trials.groupby("kind").size() / pd.DataFrame(found).groupby("kind")["trials"].sum()
        print(pd.DataFrame({"power": power, "right": trials.groupby("kind")["right"].mean()}).to_markdown(), end="\n\n")


if __name__ == "__main__":
    typer.run(main)
