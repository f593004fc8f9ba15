"""Time beside sentence-transformers and alibi-detect, then time and memory against rows. Run it on an idle machine."""

import json
import os
import pstats
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
import typer
from cases import lines
from harness import RESULTS, kept
from safetensors.numpy import load_file, save_file

from shift140.encode.encoder import open_encoder
from shift140.encode.hardware import detect_hardware
from shift140.encode.readout import DEFAULT_MODEL, Readout
from shift140.encode.snapshot import find_model
from shift140.study.corpora.corpus import load_corpus

TIMED, PROGRAM = Path(__file__).with_name("timed.py").resolve(), Path(sys.executable).with_name("shift140")
ROWS, MOST_IN_FULL = (1600, 16_000, 160_000, 1_600_000), 160_000
FEW = [("a shift", "few unlike", True), ("no shift", "few alike", False)]
STAGES = {
    "Embedding": "_embed_new",
    "Testing and sizing the shift": "compare",
    "Finding near copies": "near_copies_of_texts",
    "Naming topics": "changed_topics",
    "Naming words": "term_differences",
}
# A child's peak memory starts at its parent's, so a small parent stands between.
MEASURED = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run(*command: object, cache: str | None = None) -> float:
    """The last number that a command prints, with an empty cache or a copy of the named one."""
    shutil.rmtree("cache", ignore_errors=True)
    if cache:
        shutil.copytree(cache, "cache")
    environment = os.environ | {"SHIFT140_CACHE": "cache", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return float(done.stdout.split()[-1])


def timed(*work: object, python: object = sys.executable, repeats: int = 1, cache: str | None = None) -> float:
    return median(run(python, TIMED, *work, cache=cache) for _ in range(repeats))


def whole_process(*command: object) -> dict[str, float]:
    """Seconds, and peak memory in GB as Linux counts it."""
    start, kibibytes = time.perf_counter(), run(sys.executable, "-S", "-c", MEASURED, *command)
    return {"seconds": time.perf_counter() - start, "GB": kibibytes * 1024 / 1e9}


def machine() -> dict[str, Any]:
    features = [*filter(torch.cpu.get_capabilities().get, ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16"))]
    versions = {name: version(name) for name in ("torch", "onnxruntime", "sentence-transformers")}
    return {"name": detect_hardware("cpu").name, "features": features, "versions": versions}


def on_this_machine(file: Path) -> Callable[[str, Callable[[], Any]], Any]:
    """Print the machine, and return `kept` for a file that holds no other machine's timings."""
    print(stored := kept(file, "machine", lambda: machine() | {"float32 GFLOP/s": 1000 / timed("peak")}), end="\n\n")
    if stored | machine() != stored:
        raise typer.BadParameter(f"{file} holds another machine's timings; give a new folder.", param_hint="--out")
    return partial(kept, file)


def embedding() -> dict[str, Any]:
    """5,000 tweets, in each precision that this CPU computes in."""
    found = {"sentence-transformers": {"seconds": timed("sentence_transformers", "reference")}}
    for precision in dict.fromkeys(["int8", detect_hardware("cpu").precision, "float32"]):
        seconds = timed("embed", "reference", precision)
        cosines = np.sum(np.load("reference.npy") * np.load(f"reference-{precision}.npy"), axis=1)
        found[precision] = {
            "seconds": seconds,
            "median cosine": float(np.median(cosines)),
            "least": float(min(cosines)),
        }
    return found


def against_peers(peer_python: Path) -> dict[str, Any]:
    """Our seconds and the peers', on the same texts. With a cached reference, the peers keep its vectors too."""
    encoding, mmd = partial(timed, "sentence_transformers"), partial(timed, "mmd", "reference", python=peer_python)
    whole, again = encoding("reference", "alike") + mmd("alike"), encoding("few alike") + mmd("few alike")
    table = {
        "The test, 3,000 v 3,000 vectors": (timed("test", "reference", "alike", 3000, repeats=3), mmd("alike", 3000)),
        "The check, 5,000 v 5,000, a shift": (timed("check", "reference", "unlike", True), whole),
        "The check, 5,000 v 5,000, no shift": (timed("check", "reference", "alike", False), whole),
    }
    shutil.copytree("cache", "warm", dirs_exist_ok=True)
    for outcome, name, is_shifted in FEW:
        ours = timed("check", "reference", name, is_shifted, repeats=3, cache="warm")
        table[f"500 new rows against a cached 5,000, {outcome}"] = ours, again
    starts = [(PROGRAM, "--help"), (sys.executable, "-c", "import pandas")]
    table["--help, against importing pandas"] = tuple(
        median(whole_process(*command)["seconds"] for _ in range(9)) for command in starts
    )
    return {name: {"shift140": ours, "peers": theirs} for name, (ours, theirs) in table.items()}


def profile() -> dict[str, Any]:
    """Where the time goes with a cached reference, and the work in embedding that reference."""
    timed("embed", "reference")
    shutil.copytree("cache", "vectors")
    found: dict[str, Any] = {}
    for outcome, name, is_shifted in FEW:
        run(
            sys.executable, "-m", "cProfile", "-o", name, TIMED, "check", "reference", name, is_shifted, cache="vectors"
        )
        calls = pstats.Stats(name).get_stats_profile().func_profiles
        stages = {"All": "run_check"} | STAGES
        found[outcome] = {stage: calls[each].cumtime if each in calls else 0 for stage, each in stages.items()}
    engine = open_encoder(find_model(DEFAULT_MODEL), Readout()).engine
    return {"seconds": found, "tokens": sum(map(len, engine.tokenize(json.loads(Path("reference.json").read_bytes()))))}


def first_layer() -> Path:
    """The default model cut to one layer, which streams the same tokens and vectors in a fraction of the time."""
    folder = shutil.copytree(find_model(DEFAULT_MODEL).folder, Path("first layer"), dirs_exist_ok=True)
    config, weights = folder / "config.json", folder / "model.safetensors"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"num_hidden_layers": 1}))
    save_file(
        {name: each for name, each in load_file(weights).items() if not re.search(r"layer\.[1-9]", name)}, weights
    )
    return folder


def growth(tweets: pd.DataFrame, rows: int) -> dict[str, Any]:
    """Whole commands, on a file of that many tweets."""
    tweets.head(rows).to_csv(file := f"{rows}.csv", index=False)
    found = {"check": whole_process(PROGRAM, "check", file, "few alike.json")}
    embed = partial(whole_process, PROGRAM, "embed", file, "--shard-rows", min(8000, rows // 2))
    found["embed, one layer of six"] = embed("--out", f"{rows}-cut", "--model", first_layer(), "--precision", "int8")
    if rows <= MOST_IN_FULL:
        found["embed"] = embed("--out", rows)
        halves = (f"{rows}/part-*[{digits}].parquet" for digits in ("02468", "13579"))
        found["check of every row"] = whole_process(PROGRAM, "check", *halves, "--max-rows", rows, "--alpha", 0.001)
    return found


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    peer_python: Annotated[Path | None, typer.Option(help="The Python of the peers' environment.")] = None,
    most_rows: Annotated[int, typer.Option(help="The largest file to measure growth on.")] = ROWS[-1],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the machine, and the tables of speed and growth."""
    find_model(DEFAULT_MODEL)
    tweets = load_corpus(data / "sentiment140").source[["text"]].sample(frac=1, random_state=0)
    ours, others = tweets["text"].tail(10_500).tolist(), lines(data / "tweeteval/sentiment/test_text.txt")
    texts = {"reference": ours[:5000], "alike": ours[5000:10_000], "few alike": ours[10_000:]}
    texts |= {"unlike": others[:5000], "few unlike": others[5000:5500]}
    out, peer_python = out.resolve(), peer_python and peer_python.absolute()

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, some in texts.items():
            Path(f"{name}.json").write_text(json.dumps(some))
        keep = on_this_machine(out / "speed.json")
        table = pd.DataFrame(keep("embedding", embedding)).T
        print(table.assign(ratio=table["seconds"].iloc[0] / table["seconds"]).to_markdown(floatfmt=".4g"), end="\n\n")
        if peer_python:
            table = pd.DataFrame(keep("against peers", partial(against_peers, peer_python))).T
            print(table.assign(ratio=table["peers"] / table["shift140"]).to_markdown(floatfmt=".3g"), end="\n\n")
        print(pd.DataFrame(keep("profile", profile)["seconds"]).to_markdown(floatfmt=".2f"), end="\n\n")
        keep = on_this_machine(out / "growth.json")
        found = {rows: keep(f"{rows} rows", partial(growth, tweets, rows)) for rows in ROWS if rows <= most_rows}
    costs = [{"rows": f"{rows:,}", "command": name} | cost for rows in found for name, cost in found[rows].items()]
    print(pd.DataFrame(costs).to_markdown(index=False, floatfmt=".2f"))


if __name__ == "__main__":
    typer.run(main)
