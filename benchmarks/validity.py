"""False alarms on rows that are few or not independent, and how often the effect size's interval holds the truth."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from cases import Case, clinc, load_cases
from harness import ALPHA, RESULTS, Bench, kept, pool_of, trial_pool
from scipy import stats
from shifts import generate
from sklearn.linear_model import RidgeCV

import shift140
from shift140.detect.features import RowFeatures
from shift140.detect.intervals import AucEstimate
from shift140.detect.sample import Sample, Units
from shift140.detect.shift_test import RIDGE_PENALTIES, effect_size
from shift140.encode.encoder import open_encoder
from shift140.encode.readout import DEFAULT_MODEL, Readout
from shift140.encode.snapshot import find_model
from shift140.explain.repeats import changed_templates, sample_templates
from shift140.inputs.pool import Pool

TRIALS, APART_TRIALS, INTERVALS = 1000, 200, 200
Draw = Callable[[np.random.Generator], Pool]


def retold(text: str) -> list[str]:
    return [text, f"{text}!!", f"RT {text}"]


def with_duplicates(texts: list[str], size: Callable[[np.random.Generator], int], rng: np.random.Generator) -> Pool:
    """100 draws against 50, with replacement, each a burst of copies and near copies."""
    bursts = [
        [retold(texts[at])[form] for form in rng.integers(3, size=size(rng))]
        for at in rng.integers(len(texts), size=150)
    ]
    return pool_of(
        [text for burst in bursts[:100] for text in burst], [text for burst in bursts[100:] for text in burst]
    )


def with_groups(intents: list[list[str]], rng: np.random.Generator) -> Pool:
    """30 intents against 15, each a group of 1 to 10 requests."""
    groups = [
        rng.choice(intents[at], rng.integers(1, 11), replace=False).tolist()
        for at in rng.permutation(len(intents))[:45]
    ]
    sides = ([text for group in side for text in group] for side in (groups[:30], groups[30:]))
    return pool_of(next(sides), next(sides), [str(name) for name, group in enumerate(groups) for _ in group])


def false_alarms(texts: list[str], draw: Draw, trials: int = TRIALS) -> dict[str, Any]:
    """Trials that alarm by the p-value, and those whose verdict is a shift, which a repeated text can also bring."""
    bench, by_p, by_verdict = Bench(texts), 0, 0
    for trial in range(trials):
        pool = draw(rng := np.random.default_rng([1, trial]))
        by_p += (is_shifted := bench.alarms(pool, trial))
        by_verdict += is_shifted or bool(changed_templates(pool, sample_templates(pool, rng), ALPHA)[0])
    return {"trials": trials, "by p": by_p, "by verdict": by_verdict}


def embedded_apart(texts: list[str]) -> dict[str, Any]:
    """False alarms when each side is embedded in a call of its own, so that it shares no batch with the other."""
    encoder, case = open_encoder(find_model(DEFAULT_MODEL), Readout(), cache=False), Case(texts, [], 0, (100, 20))

    def alarm(trial: int) -> bool:
        first, second = (encoder.embed([texts[at] for at in side]) for side in case.draw(trial))
        return shift140.shift_test(first, second, seed=trial).p_value <= ALPHA

    return {"trials": APART_TRIALS, "by p": sum(map(alarm, range(APART_TRIALS))), "by verdict": None}


def _held(effects: list[AucEstimate], truths: dict[str, Any]) -> dict[str, Any]:
    auc, low, high = np.array([(effect.auc, effect.low, effect.high) for effect in effects]).T
    held = {f"holds {name}": np.mean((low <= truth) & (truth <= high)) for name, truth in truths.items()}
    return {
        "trials": len(effects),
        "best AUC": truths["best"],
        "mean AUC": auc.mean(),
        "width": np.mean(high - low),
    } | held


def text_intervals(case: Case) -> dict[str, Any]:
    """If the other pool can always be recognised, the best AUC is a half plus half its share."""
    bench, rng = Bench(case.texts), np.random.default_rng(0)
    pools = (trial_pool(case, trial) for trial in range(INTERVALS))
    return _held([effect_size(bench.sample(pool, rng), rng) for pool in pools], {"best": 0.5 + case.share / 2})


def normal_intervals(sizes: tuple[int, int], width: int, gap: float) -> dict[str, Any]:
    """For normal clouds the best AUC is known, and so is that of the fitted classifier on fresh rows."""
    rng, rows, effects, fitted = np.random.default_rng(0), np.arange(sum(sizes)), [], []
    for _ in range(INTERVALS):
        is_current, vectors = rng.permutation(rows) >= sizes[0], rng.normal(size=(len(rows), width)).astype(np.float32)
        vectors[is_current, 0] += gap
        effects.append(effect_size(Sample(Units.singles(is_current), RowFeatures(vectors)), rng))
        direction = RidgeCV(RIDGE_PENALTIES).fit(vectors / np.sqrt(width), is_current).coef_
        fitted.append(stats.norm.cdf(gap * direction[0] / np.linalg.norm(direction) / np.sqrt(2)))
    return _held(effects, {"best": stats.norm.cdf(gap / np.sqrt(2)), "fitted": np.array(fitted)})


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the tables of false alarms and of coverage."""
    cases = load_cases(data)
    tweets, requests = cases["No shift"].base, cases["No shift, 200 v 50"].base
    intents = [list(texts[:30]) for _, texts in clinc(data).groupby("intent")["text"]]
    forms, bursts = [form for text in tweets[:1000] for form in retold(text)], partial(with_duplicates, tweets[:1000])
    mix = generate(data, "develop")["Rotten Tomatoes: More: neg"]
    few, labelled = Case(tweets, [], 0, (10, 10)), Case(mix.case.base, [], 0, (150, 50))
    quiet = {
        "10 v 10": partial(false_alarms, tweets, lambda rng: trial_pool(few, rng.integers(2**32)), 4 * TRIALS),
        "Duplicates, in bursts of 3 on average": partial(
            false_alarms, forms, partial(bursts, lambda rng: rng.geometric(1 / 3))
        ),
        "Duplicates, in heavy-tailed bursts of up to 100": partial(
            false_alarms, forms, partial(bursts, lambda rng: min(100, rng.zipf(2.5)))
        ),
        "Duplicates, in heavier-tailed bursts of up to 300": partial(
            false_alarms, forms, partial(bursts, lambda rng: min(300, rng.zipf(2)))
        ),
        "With labels, 150 v 50": partial(
            false_alarms, mix.case.base, lambda rng: trial_pool(labelled, rng.integers(2**32), mix.labels)
        ),
        "Sides embedded apart, 100 v 20": partial(embedded_apart, tweets),
        "Groups": partial(false_alarms, [text for intent in intents for text in intent], partial(with_groups, intents)),
    }
    intervals = {
        "Tweets, no shift, 200 v 200": partial(text_intervals, Case(tweets, [], 0, (200, 200))),
        "Requests with 20% tweets, 200 v 200": partial(text_intervals, Case(requests, tweets, 0.2, (200, 200))),
        "Normal, no shift, 10 v 10": partial(normal_intervals, (10, 10), 64, 0),
        "Normal, 4 dimensions, 200 v 200": partial(normal_intervals, (200, 200), 4, 1),
        "Normal, 64 dimensions, 1,000 v 100": partial(normal_intervals, (1000, 100), 64, 0.5),
        "Normal, 64 dimensions, 200 v 200": partial(normal_intervals, (200, 200), 64, 1),
        "Normal, 64 dimensions, 2,000 v 2,000": partial(normal_intervals, (2000, 2000), 64, 0.5),
    }
    for file, measures in {"false_alarms": quiet, "coverage": intervals}.items():
        table = pd.DataFrame({name: kept(out / f"{file}.json", name, measure) for name, measure in measures.items()}).T
        print(table.to_markdown(floatfmt=".4g"), end="\n\n")


if __name__ == "__main__":
    typer.run(main)
