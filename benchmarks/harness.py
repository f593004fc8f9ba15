"""What the benchmarks share: vectors that are computed once, and results that are kept as they come."""

import ast
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from cases import Case

import shift140
from shift140.detect.permutation import fixed_generator, permutations_for, shuffle_generator
from shift140.detect.sample import Sample, draw_sample
from shift140.detect.shift_test import permutation_test
from shift140.encode.reader import Reader
from shift140.encode.stored import Encoding
from shift140.flows.encoders import open_encoders
from shift140.inputs.pool import Pool
from shift140.inputs.reading import read
from shift140.support.files import fingerprint, write_text
from shift140.support.progress import say

ALPHA = 0.05
PERMUTATIONS = permutations_for(ALPHA)
RESULTS = Path("runs", "benchmarks")


_open_once = cache(Encoding.open)


class Bench:
    """Tests pools of some texts as `shift140.check` does at its defaults, but keeps the encoders and their vectors."""

    def __init__(self, texts: Sequence[str], model: str | None = None) -> None:
        self.texts, self.model, self.readers = list(texts), model, dict[tuple[str, str | None], Reader]()

    def reader(self, pool: Pool) -> Reader:
        with patch.object(Encoding, "open", _open_once):
            encoders = open_encoders(pool, Encoding(self.model))
        if (models := (encoders.first.snapshot.name, encoders.second_model)) not in self.readers:
            reader = self.readers[models] = encoders.reader.memoised()
            for embed in filter(None, (reader, reader.second)):
                embed(self.texts)
        return self.readers[models]

    def sample(self, pool: Pool, rng: np.random.Generator) -> Sample:
        return draw_sample(pool, self.reader(pool), 5000, rng)

    def alarms(self, pool: Pool, seed: int) -> bool:
        sample = self.sample(pool, rng := fixed_generator())
        return permutation_test(sample, PERMUTATIONS, shuffle_generator(rng, seed)).p_value <= ALPHA


def pool_of(reference: Sequence[str], current: Sequence[str], groups: list[str | None] | None = None) -> Pool:
    """Two sides' texts, and the group of each if they have any."""
    first, second = read(reference, "reference"), read(current, "current")
    ids = np.split(np.array(groups, object), [len(first)]) if groups else (None, None)
    return Pool(replace(first, groups=ids[0]), replace(second, groups=ids[1]))


def trial_pool(case: Case, trial: int, labels: Mapping[str, str] | None = None) -> Pool:
    """The two sides of one trial of a case. The reference has labels if those of the texts are given."""
    texts = case.texts
    reference, current = ([texts[at] for at in side] for side in case.draw(trial))
    first, second = pool_of(reference, current).sides
    return Pool(replace(first, labels=labels and np.array([labels[text] for text in reference], object)), second)


def count_alarms(case: Case, trials: int, model: str | None = None) -> dict[str, Any]:
    bench = Bench(case.texts, model)
    return {
        "trials": trials,
        "alarms": {"shift140": sum(bench.alarms(trial_pool(case, at), at) for at in range(trials))},
    }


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
