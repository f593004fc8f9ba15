"""One piece of work to time, in a fresh process of our environment or of the peers'.

Usage: python timed.py WORK ARGUMENT... Prints the seconds that it took, with loading the model and without the imports.
Work that times its own parts prints those instead, as JSON.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median

import numpy as np

Work = Callable[[], object]
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def _texts(name: str) -> list[str]:
    return json.loads(Path(f"{name}.json").read_bytes())


def _seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peer_stages(*names: str) -> dict[str, float]:
    """sentence-transformers' time to start, imports included, and to embed each file."""
    start = time.perf_counter()
    model = import_module("sentence_transformers").SentenceTransformer(MODEL)
    found = {"start": time.perf_counter() - start}
    return found | {name: _seconds(lambda name=name: np.save(name, model.encode(_texts(name)))) for name in names}


def sentence_transformers(*names: str) -> Work:
    from sentence_transformers import SentenceTransformer

    load = partial(SentenceTransformer, MODEL)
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


def openvino(name: str) -> Work:
    """NNCF's int8 for transformers, calibrated on the texts themselves, with our batches of one length."""
    os.environ["CI"] = "true"  # which turns their telemetry off
    import nncf
    import openvino as ov
    import torch
    from transformers import AutoModel, AutoTokenizer

    texts, tokenize = _texts(name), AutoTokenizer.from_pretrained(MODEL)
    network = AutoModel.from_pretrained(MODEL, attn_implementation="sdpa", return_dict=False)
    model = ov.convert_model(network, example_input=torch.ones((2, 8), dtype=torch.long))
    examples = nncf.Dataset([np.array([ids]) for ids in tokenize(texts[:300])["input_ids"]])
    model = nncf.quantize(model, examples, model_type=nncf.ModelType.TRANSFORMER)
    queue = ov.AsyncInferQueue(ov.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))

    def work() -> None:
        tokens, vectors = tokenize(texts)["input_ids"], np.zeros((len(texts), 384), np.float32)
        queue.set_callback(lambda request, rows: vectors.__setitem__(rows, request.get_output_tensor(0).data.mean(1)))
        lengths = np.array(list(map(len, tokens)))
        for length in np.unique(lengths):
            alike = np.flatnonzero(lengths == length)
            for rows in np.array_split(alike, min(len(alike), 1 + len(alike) * length // 256)):
                queue.start_async(np.array([tokens[row] for row in rows]), rows)
        queue.wait_all()
        np.save(name, vectors)

    return work


def embed(name: str, *settings: str) -> Work:
    import shift140

    options = {key: int(value) if value.isdigit() else value for key, value in (each.split("=") for each in settings)}
    import_module("shift140.encode.network" if "precision=bfloat16" in settings else "shift140.encode.graph")
    import_module("shift140.flows.embed")
    import_module("shift140.render.wording")
    texts = _texts(name)
    return lambda: np.save(name, shift140.embed(texts, **options))


def test(reference: str, current: str, rows: str) -> Work:
    import shift140

    import_module("shift140.flows.test")
    first, second = (np.load(f"{name}.npy")[: int(rows)] for name in (reference, current))
    return lambda: shift140.shift_test(first, second)


def check(current: str, is_shifted: str) -> Work:
    import shift140

    import_module("shift140.encode.graph")
    import_module("shift140.flows.check")
    import_module("shift140.render.results")
    import_module("scipy.stats")
    first, second = _texts("reference"), _texts(current)

    def work() -> None:
        # Only a shift is explained, so the time depends on which is found.
        assert str(shift140.check(first, second).shifted) == is_shifted

    return work


def in_turn(current: str, is_shifted: str) -> Work:
    """A check whose pieces run one after another, so that a profiler sees them all."""
    from concurrent.futures import ThreadPoolExecutor

    ThreadPoolExecutor.map = lambda _, *arguments: map(*arguments)
    return check(current, is_shifted)


def call(source: str) -> Work:
    """A call of one of the package's functions, as it would be written."""
    import shift140

    names = {name: getattr(shift140, name) for name in shift140.__all__}
    return lambda: eval(source, names | {"texts": _texts})


def second_call(source: str) -> Work:
    work = call(source)
    work()
    return work


def sliced(count: str) -> Work:
    """An audit of 4,000 rows that are dealt into so many slices."""
    import pandas as pd

    import shift140

    rows = pd.DataFrame({"text": _texts("reference")[:4000], "slice": np.arange(4000) % int(count)})
    shift140.audit(rows[:40].assign(slice=[0, 1] * 20), by="slice", model=MODEL)  # for the imports
    return lambda: shift140.audit(rows, by="slice")


def windows(count: str) -> Work:
    return call(f"monitor(texts('reference')[1000 : 1000 + 100 * {count}], texts('reference')[:1000], every=100)")


def one_window() -> Work:
    return second_call("shift_test(texts('reference')[:1000], texts('reference')[1000:1100])")


def one_prediction() -> dict[str, float]:
    """The median seconds for one text: by the saved model, by its export, and by the peer with the same encoders."""
    from sentence_transformers import SentenceTransformer

    import shift140
    from shift140.train.predictor import Predictor

    model, served = shift140.load_model("model"), Predictor("new")
    peers = [(SentenceTransformer(str(view.encoder.snapshot.folder), device="cpu"), view) for view in model.views_]

    def by_peer(texts: list[str]) -> object:
        return model.head_(np.hstack([peer.encode(view.add_prompt(texts)) for peer, view in peers]))

    ways = {"saved": model.predict, "exported": served.predict, "peers": by_peer}
    texts = _texts("current")[:40]
    return {name: median(_seconds(partial(way, [text])) for text in texts) for name, way in ways.items()}


def peak() -> Work:
    """One thousand billion operations, in products of the size that the default model makes."""
    first, second = (np.ones(shape, np.float32) for shape in [(2048, 384), (384, 1536)])
    return lambda: [(first @ second)[0, 0] for _ in range(round(1e12 / (2 * first.size * second.shape[1])))]


if __name__ == "__main__":
    work = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(work if isinstance(work, dict) else _seconds(work)))
