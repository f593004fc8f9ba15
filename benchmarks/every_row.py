"""How often the test of every row finds a topic that is 0.1% of the rows, and how often it alarms with none."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from cases import Case
from harness import ALPHA, RESULTS, kept

import shift140
from shift140.study.runs.corpus import load_corpus


def alarms(case: Case, trials: int) -> dict[str, Any]:
    """The tweets are raw, with their copies, and are read by the fast model."""
    texts, found = np.array(case.texts, object), []
    for trial in range(trials):
        test = partial(shift140.shift_test, *(texts[side] for side in case.draw(trial)), model="fast", seed=trial)
        whole = test(max_rows="all")
        found.append(
            {"all": whole.p_value} | {name: whole.statistics[name] for name in ("every cluster", "every cell")}
        )
        found[-1] |= {"a sample": test().p_value} if case.share else {}
    return {"trials": trials, "alarms": (pd.DataFrame(found) <= ALPHA).sum().to_dict()}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the alarms of each case."""
    tweets = load_corpus(data / "sentiment140").source["text"].sample(300_000, random_state=0).tolist()
    questions = pd.read_csv(data / "banking77/train.csv").query("category == 'transaction_charged_twice'")["text"]
    cases = {
        "A new intent in 0.1%, 50,000 a side": (Case(tweets, questions.tolist(), 0.001, (50_000, 50_000)), 8),
        "No shift, 8,000 v 2,000": (Case(tweets, [], 0, (8000, 2000)), 60),
    }
    for name, (case, trials) in cases.items():
        print(name, kept(out / "every_row.json", name, partial(alarms, case, trials)))


if __name__ == "__main__":
    typer.run(main)
