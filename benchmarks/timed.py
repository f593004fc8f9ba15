"""One piece of work for speed.py, in a fresh process of our environment or of the peers'.

Usage: python timed.py WORK ARGUMENT... Prints the seconds that it took, with loading the model and without the imports.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

Work = Callable[[], object]


def _texts(name: str) -> list[str]:
    return json.loads(Path(f"{name}.json").read_bytes())


def sentence_transformers(*names: str) -> Work:
    from sentence_transformers import SentenceTransformer

    load = partial(SentenceTransformer, "sentence-transformers/all-MiniLM-L6-v2")
    load().encode("The first use finishes its imports.")

    def work() -> None:
        model = load()
        for name in names:
            np.save(name, model.encode(_texts(name)))

    return work


def mmd(reference: str, current: str, rows: str | None = None) -> Work:
    from alibi_detect.cd import MMDDrift

    first, second = (np.load(f"{name}.npy")[: rows and int(rows)] for name in (reference, current))
    return lambda: MMDDrift(first, backend="pytorch", device="cpu").predict(second)


def embed(name: str, precision: str = "") -> Work:
    import shift140

    import_module("shift140.encode.network" if precision == "bfloat16" else "shift140.encode.graph")
    import_module("shift140.flows.embed")
    import_module("shift140.render.wording")
    texts, options = _texts(name), {"model": "fast"} if precision == "fast" else {"precision": precision or None}
    return lambda: np.save(f"{name}-{precision}", shift140.embed(texts, **options))


def test(reference: str, current: str, rows: str) -> Work:
    import shift140

    import_module("shift140.flows.test")
    first, second = (np.load(f"{name}.npy")[: int(rows)] for name in (reference, current))
    return lambda: shift140.shift_test(first, second)


def check(reference: str, current: str, is_shifted: str) -> Work:
    import shift140

    import_module("shift140.encode.graph")
    import_module("shift140.flows.check")
    import_module("shift140.render.results")
    import_module("scipy.stats")
    first, second = _texts(reference), _texts(current)

    def work() -> None:
        # Only a shift is explained, so the time depends on which is found.
        assert str(shift140.check(first, second).shifted) == is_shifted

    return work


def in_turn(current: str, is_shifted: str) -> Work:
    """A check whose pieces run one after another, so that a profiler sees them all."""
    from concurrent.futures import ThreadPoolExecutor

    ThreadPoolExecutor.map = lambda _, *arguments: map(*arguments)
    return check("reference", current, is_shifted)


def peak() -> Work:
    """One thousand billion operations, in products of the size that the default model makes."""
    first, second = (np.ones(shape, np.float32) for shape in [(2048, 384), (384, 1536)])
    return lambda: [(first @ second)[0, 0] for _ in range(round(1e12 / (2 * first.size * second.shape[1])))]


if __name__ == "__main__":
    work = globals()[sys.argv[1]](*sys.argv[2:])
    start = time.perf_counter()
    work()
    print(time.perf_counter() - start)
