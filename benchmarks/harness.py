"""What the benchmarks share: vectors that are computed once, and results that are kept as they come."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cases import Case

import shift140
from shift140.detect.comparison import Embed, Pool, Sample, compare, draw_sample
from shift140.explain.findings import PERMUTATIONS
from shift140.support.files import write_text
from shift140.support.progress import say

ALPHA = 0.05
RESULTS = Path("runs", "benchmarks")


def embedded_once(texts: Sequence[str], precision: str | None = None) -> Embed:
    """The default model's vectors, for any of these texts."""
    vectors = dict(zip(texts, shift140.embed(texts, precision=precision), strict=True))
    return lambda some: np.array([vectors[text] for text in some])


def pool_of(reference: Sequence[str], current: Sequence[str], groups: list[str | None] | None = None) -> Pool:
    """Two sides' texts, and the group of each if they have any."""
    return Pool.of(reference, current, groups)[0]


def trial_pool(case: Case, trial: int) -> Pool:
    """The two sides of one trial of a case."""
    texts = case.texts
    reference, current = ([texts[at] for at in side] for side in case.draw(trial))
    return pool_of(reference, current)


def sample_of(pool: Pool, embed: Embed, rng: np.random.Generator) -> Sample:
    """The rows that the check uses at its defaults."""
    return draw_sample(pool, embed, 5000, rng)


def alarms(pool: Pool, embed: Embed, seed: int) -> bool:
    """Whether `shift140.shift_test` rejects at its defaults."""
    rng = np.random.default_rng(seed)
    return compare(sample_of(pool, embed, rng), PERMUTATIONS, rng).p_value <= ALPHA


def kept(path: Path, name: str, measure: Callable[[], Any]) -> Any:
    """The result under `name` in a JSON file, measured and added if it is not there."""
    results = json.loads(path.read_bytes()) if path.exists() else {}
    if name not in results:
        say(f"{path.stem}: {name}")
        results[name] = measure()
        write_text(path, json.dumps(results, indent=1) + "\n")
    return results[name]
