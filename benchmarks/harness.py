"""What the benchmarks share: vectors that are computed once, and results that are kept as they come."""

import ast
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from cases import Case

import shift140
from shift140.detect.comparison import permutations_for, seeded, significance, steady
from shift140.detect.sample import Sample, draw_sample
from shift140.inputs.dataset import Embed
from shift140.inputs.pool import Pool
from shift140.inputs.reading import read
from shift140.support.files import fingerprint, write_text
from shift140.support.progress import say

ALPHA = 0.05
PERMUTATIONS = permutations_for(ALPHA)
RESULTS = Path("runs", "benchmarks")


def embedded_once(texts: Sequence[str], precision: str | None = None) -> Embed:
    """The default model's vectors, for any of these texts."""
    vectors = dict(zip(texts, shift140.embed(texts, precision=precision), strict=True))
    return lambda some: np.array([vectors[text] for text in some])


def pool_of(reference: Sequence[str], current: Sequence[str], groups: list[str | None] | None = None) -> Pool:
    """Two sides' texts, and the group of each if they have any."""
    first, second = read(reference, "reference"), read(current, "current")
    ids = np.split(np.array(groups, object), [len(first)]) if groups else (None, None)
    return Pool(replace(first, groups=ids[0]), replace(second, groups=ids[1]))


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
    sample = sample_of(pool, embed, rng := steady())
    return significance(sample, PERMUTATIONS, seeded(rng, seed)).p_value <= ALPHA


def digest_of(*paths: Path) -> str:
    """A digest of some Python files that ignores their comments and layout."""
    return fingerprint([ast.dump(ast.parse(path.read_bytes())) for path in paths])


@cache
def measured_code() -> str:
    """A digest of the benchmarks, and of the package but for what only shows results or runs the study."""
    package = Path(shift140.__file__).parent
    others = [
        package / "_modidx.py",
        *(path for name in ("render", "study", "cli") for path in (package / name).rglob("*.py")),
    ]
    return digest_of(*sorted({*package.rglob("*.py")} - {*others}), *sorted(Path(__file__).parent.glob("*.py")))


def kept(path: Path, name: str, measure: Callable[[], Any], code: str | None = None) -> Any:
    """The result under `name` in a JSON file, measured again unless today's code made it.

    `made_by.json`, in the same folder, has the digest of the code behind each result: `code`, or else `measured_code`.
    """
    record, code = path.with_name("made_by.json"), code or measured_code()
    results, made_by = (json.loads(file.read_bytes()) if file.exists() else {} for file in (path, record))
    codes = made_by.get(path.stem, {})
    # Every stale row goes at once, so that an interrupted run leaves no mixture of old and new.
    results = {key: value for key, value in results.items() if codes.get(key) == code}
    if name not in results:
        say(f"{path.stem}: {name}")
        results[name] = measure()
        write_text(path, json.dumps(results, indent=1) + "\n")
        write_text(record, json.dumps(made_by | {path.stem: dict.fromkeys(results, code)}, indent=1) + "\n")
    return results[name]
