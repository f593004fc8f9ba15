"""The stages that users wait for, each beside its peer or a stated baseline. Run it on an idle machine."""

import json
import pstats
import shutil
import sys
import tempfile
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from cases import lines
from harness import RESULTS
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from stopwatch import LAST_CACHE, TIMED, on_this_machine, run, timed

from shift140.detect.geometry import unit_rows
from shift140.encode.encoder import open_encoder
from shift140.encode.hardware import detect_hardware
from shift140.encode.readout import DEFAULT_MODEL, Readout
from shift140.encode.snapshot import find_model
from shift140.study.runs.corpus import load_corpus

FEW = [("a shift", "few unlike", True), ("no shift", "few alike", False)]
STAGES = {
    "Embedding": "_embed_new",
    "Building the statistics": "prepare_statistics",
    "Shuffling": "sequential_p_value",
    "Sizing the shift": "effect_size",
    "Finding near copies": "near_copies_of_texts",
    "Listing the changes": "find_changes",
}


def embedding(labels: list[int], peer_python: Path) -> dict[str, Any]:
    """Each way to embed the reference: its time, its cosines with the peer's, and the accuracy of a probe on it."""
    ways = {"sentence-transformers": partial(timed, "sentence_transformers", "reference")}
    for precision in dict.fromkeys(["int8", detect_hardware("cpu").precision, "float32"]):
        ways[precision] = partial(timed, "embed", "reference", f"precision={precision}")
    ways["int8, four layers of six"] = partial(timed, "embed", "reference", "precision=int8", "layer=4")
    ways["OpenVINO's int8"] = partial(timed, "openvino", "reference", python=peer_python)
    ways["fast, first use"] = partial(timed, "embed", "reference", "model=fast")
    ways["fast"] = partial(ways["fast, first use"], repeats=3, cache=LAST_CACHE)
    found, theirs = {}, None
    for name, way in ways.items():
        seconds = way()
        vectors = unit_rows(np.load("reference.npy"))
        theirs = vectors if theirs is None else theirs
        found[name] = {
            "seconds": seconds,
            "median cosine": float(np.median(np.sum(vectors * theirs, axis=1))),
            "accuracy": cross_val_score(LogisticRegression(), vectors, labels).mean(),
        }
    return found


@cache
def cached_reference() -> str:
    """The cache that an earlier check of the reference leaves."""
    timed("check", "alike", False)
    return shutil.copytree(LAST_CACHE, "vectors")


def ratios(peer_python: Path) -> dict[str, Any]:
    """Our seconds and the baseline's. With a cached reference, the peers keep its vectors too."""
    mmd = partial(timed, "mmd", python=peer_python)
    for name in ("alike", "reference"):
        timed("embed", name, cache=cached_reference())
    ours = partial(timed, repeats=3, cache=cached_reference())
    cached = {f"cached, {outcome}": ours("check", name, is_shifted) for outcome, name, is_shifted in FEW[::-1]}
    peers = timed("sentence_transformers", "few alike") + mmd("reference", "few alike")
    table = {"test": (ours("test", "reference", "alike", 3000), mmd("reference", "alike", 3000))}
    table |= {name: (seconds, peers) for name, seconds in cached.items()}
    table["slices"] = tuple(timed("sliced", count, cache=cached_reference()) for count in (40, 4))
    timed("windows", 30, cache=cached_reference())  # which caches the second encoder's vectors
    few, many = (timed("windows", count, cache=LAST_CACHE) for count in (20, 30))
    table["window"] = (many - few) / 10, timed("one_window", repeats=3, cache=LAST_CACHE)
    return {name: {"shift140": first, "baseline": second} for name, (first, second) in table.items()}


def profile() -> dict[str, Any]:
    """Where the time goes with a cached reference, and the work in embedding that reference."""
    found: dict[str, Any] = {}
    for outcome, name, is_shifted in FEW:
        run(sys.executable, "-m", "cProfile", "-o", name, TIMED, "in_turn", name, is_shifted, cache=cached_reference())
        calls = pstats.Stats(name).get_stats_profile().func_profiles
        stages = {"All": "run_check"} | STAGES
        assert not is_shifted or calls.keys() >= {*stages.values()}, "STAGES names a function that did not run."
        found[outcome] = {stage: calls[each].cumtime if each in calls else 0 for stage, each in stages.items()}
    engine = open_encoder(find_model(DEFAULT_MODEL), Readout()).engine
    return {"seconds": found, "tokens": sum(map(len, engine.tokenize(json.loads(Path("reference.json").read_bytes()))))}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    peer_python: Annotated[Path, typer.Option(help="The Python of the peers' environment.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the machine and each table."""
    find_model(DEFAULT_MODEL)
    tweets = load_corpus(data / "sentiment140").source.sample(9000, random_state=0)
    ours, others = tweets["text"].tolist(), lines(data / "tweeteval/sentiment/test_text.txt")
    texts = {"reference": ours[:5000], "alike": ours[5000:8000], "few alike": ours[8500:], "few unlike": others[:500]}
    out, peer_python = out.resolve(), peer_python.absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, some in texts.items():
            Path(f"{name}.json").write_text(json.dumps(some))
        keep = on_this_machine(out / "speed.json")
        tables = [
            keep("embedding", partial(embedding, tweets["label"][:5000].tolist(), peer_python)),
            keep("ratios", partial(ratios, peer_python)),
            keep("profile", profile)["seconds"],
        ]
    print(*(pd.DataFrame(table).T.to_markdown(floatfmt=".3g") for table in tables), sep="\n\n")


if __name__ == "__main__":
    typer.run(main)
