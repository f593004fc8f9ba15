"""Time beside sentence-transformers and alibi-detect, then time and memory against rows. Run it on an idle machine."""

import compileall
import json
import os
import pstats
import shutil
import subprocess
import sys
import tempfile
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

import shift140
from shift140.encode.encoder import open_encoder
from shift140.encode.hardware import detect_hardware
from shift140.encode.readout import DEFAULT_MODEL, Readout
from shift140.encode.snapshot import find_model
from shift140.study.runs.corpus import load_corpus

TIMED, PROGRAM = Path(__file__).with_name("timed.py").resolve(), Path(sys.executable).with_name("shift140")
ROWS, MOST_IN_FULL, RARE = (16_000, 160_000, 1_600_000), 16_000, 0.001
FEW = [("a shift", "few unlike", True), ("no shift", "few alike", False)]
STAGES = {
    "Embedding": "_embed_new",
    "Building the statistics": "prepare_statistics",
    "Shuffling": "sequential_p_value",
    "Sizing the shift": "effect_size",
    "Finding near copies": "near_copies_of_texts",
    "Listing the changes": "find_changes",
}
# A child's peak memory starts at its parent's, so a small parent stands between.
MEASURED = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); subprocess.run(sys.argv[1:], check=True);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run(*command: object, cache: str | None = None) -> str:
    """The last line that a command prints, with an empty cache or a copy of the named one."""
    shutil.rmtree("cache", ignore_errors=True)
    if cache:
        shutil.copytree(cache, "cache")
    environment = os.environ | {"SHIFT140_CACHE": "cache", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout.splitlines()[-1]


def timed(*work: object, python: object = sys.executable, repeats: int = 1, cache: str | None = None) -> float:
    return median(float(run(python, TIMED, *work, cache=cache)) for _ in range(repeats))


def whole_process(*command: object, cache: str | None = None) -> dict[str, float]:
    """Seconds, and peak memory in GB as Linux counts it."""
    seconds, kibibytes = run(sys.executable, "-S", "-c", MEASURED, *command, cache=cache).split()
    return {"seconds": float(seconds), "GB": int(kibibytes) * 1024 / 1e9}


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
    found["fast, first use"] = {"seconds": timed("embed", "reference", "fast")}
    shutil.copytree("cache", "table")
    return found | {"fast": {"seconds": timed("embed", "reference", "fast", repeats=3, cache="table")}}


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
    for outcome, name, _ in FEW:
        whole_process(*(command := (PROGRAM, "check", "reference.json", f"{name}.json")), cache="warm")
        shutil.copytree("cache", "warm", dirs_exist_ok=True)
        table[f"The command on 5,000 v 500, all cached, {outcome}"] = tuple(
            median(whole_process(*each, cache="warm")["seconds"] for _ in range(5))
            for each in (command, (sys.executable, "-c", "import pandas, sklearn"))
        )
    return {name: {"shift140": ours, "peers": theirs} for name, (ours, theirs) in table.items()}


def profile() -> dict[str, Any]:
    """Where the time goes with a cached reference, and the work in embedding that reference."""
    timed("embed", "reference")
    shutil.copytree("cache", "vectors")
    found: dict[str, Any] = {}
    for outcome, name, is_shifted in FEW:
        run(sys.executable, "-m", "cProfile", "-o", name, TIMED, "in_turn", name, is_shifted, cache="vectors")
        calls = pstats.Stats(name).get_stats_profile().func_profiles
        stages = {"All": "run_check"} | STAGES
        assert not is_shifted or calls.keys() >= {*stages.values()}, "STAGES names a function that did not run."
        found[outcome] = {stage: calls[each].cumtime if each in calls else 0 for stage, each in stages.items()}
    engine = open_encoder(find_model(DEFAULT_MODEL), Readout()).engine
    return {"seconds": found, "tokens": sum(map(len, engine.tokenize(json.loads(Path("reference.json").read_bytes()))))}


def growth(tweets: list[str], questions: list[str], rows: int) -> dict[str, Any]:
    """Whole commands on that many tweets, of whose second half a thousandth are replaced by banking questions."""
    half, n_rare, found = rows // 2, round(RARE * rows / 2), dict[str, Any]()
    for name, texts in {"first": tweets[:half], "second": tweets[half : rows - n_rare] + questions[:n_rare]}.items():
        pd.DataFrame({"text": texts}).to_csv(f"{name}-{rows}.csv", index=False)
    run(sys.executable, TIMED, "embed", "few alike", "fast")
    shutil.copytree("cache", "table", dirs_exist_ok=True)
    embed = partial(whole_process, PROGRAM, "embed", cache="table")
    if rows <= MOST_IN_FULL:
        found["embed half"] = embed(f"first-{rows}.csv", "--out", f"whole-{rows}")
    for name in ("first", "second"):
        found["embed half, fast"] = embed(f"{name}-{rows}.csv", "--out", f"{name}-{rows}", "--model", "fast")
    for name, most in {"check": 5000, "check of every row": "all"}.items():
        found[name] = whole_process(
            PROGRAM, "check", f"first-{rows}", f"second-{rows}", "--max-rows", most, "--out", "found.json"
        )
        result = json.loads(Path("found.json").read_bytes())
        found[name] |= {"p": result["p_value"], "changes": [each["name"] for each in result["changes"]]}
    return found


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    peer_python: Annotated[Path | None, typer.Option(help="The Python of the peers' environment.")] = None,
    most_rows: Annotated[int, typer.Option(help="The largest file to measure growth on.")] = ROWS[-1],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the machine, and the tables of speed and growth."""
    find_model(DEFAULT_MODEL)
    compileall.compile_dir(Path(shift140.__file__).parent, quiet=1)  # as pip does, and has done for the peers
    tweets = load_corpus(data / "sentiment140").source[["text"]].sample(frac=1, random_state=0)
    ours, others = tweets["text"].tail(10_500).tolist(), lines(data / "tweeteval/sentiment/test_text.txt")
    texts = {"reference": ours[:5000], "alike": ours[5000:10_000], "few alike": ours[10_000:]}
    texts |= {"unlike": others[:5000], "few unlike": others[5000:5500]}
    questions = pd.read_csv(data / "banking77/train.csv")["text"].sample(1000, random_state=0).tolist()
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
        found = {
            rows: keep(f"{rows} rows", partial(growth, tweets["text"].tolist(), questions, rows))
            for rows in ROWS
            if rows <= most_rows
        }
    costs = [{"rows": f"{rows:,}", "command": name} | cost for rows in found for name, cost in found[rows].items()]
    print(pd.DataFrame(costs).to_markdown(index=False, floatfmt=".2f"))


if __name__ == "__main__":
    typer.run(main)
