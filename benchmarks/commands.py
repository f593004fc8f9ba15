"""Every command and function, on a small and a large input, cold and warm. Run it on an idle machine."""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer
from cases import sample
from domains import sentiment_tables
from harness import RESULTS
from stopwatch import LAST_CACHE, PROGRAM, TIMED, on_this_machine, run, timed, whole_process

SIZES = {"small": (200, 100, 20), "large": (3000, 1000, 150)}  # reference rows, current rows, prompts
BOTH = ("reference", "current")


@dataclass(frozen=True)
class Job:
    """A command, the same work in Python, and the files whose texts the peer embeds and perhaps tests."""

    command: str | None
    call: str | None
    embedded: tuple[str, ...] = ()
    is_tested: bool = False


JOBS = {
    "check": Job("check reference.csv current.csv", 'check("reference.csv", "current.csv")', BOTH, True),
    "check, two runs": Job("check old.csv new.csv", 'check("old.csv", "new.csv")', ("old", "new")),
    "shift_test": Job(None, 'shift_test(texts("reference"), texts("current"))', BOTH, True),
    "audit": Job("audit reference.csv current.csv", 'audit(["reference.csv", "current.csv"])', BOTH, True),
    "audit --corpus": Job(
        "audit current.csv --corpus old.csv", 'audit("current.csv", corpus="old.csv")', ("current", "old")
    ),
    "monitor": Job(
        "monitor current.csv --reference reference.csv --every 100",
        'monitor("current.csv", "reference.csv", every=100)',
        BOTH,
        True,
    ),
    "embed": Job("embed current.csv --out new", 'embed(texts("current"))', ("current",)),
    "advise": Job(
        "advise reference.csv current.csv --out new",
        'advise("reference.csv", "current.csv", label_column="label")',
        BOTH,
    ),
    "predict": Job("predict model current.csv", 'load_model("model").predict(texts("current"))', ("current",)),
    "export": Job("export model --out new", None),
}


def cold_and_warm(*command: object) -> dict[str, float]:
    """A whole process with an empty cache, and then with the cache that it left."""
    found = []
    for cache in (None, LAST_CACHE):
        shutil.rmtree("new", ignore_errors=True)
        found.append(whole_process(*command, cache=cache))
    return {"cold": found[0]["seconds"], "warm": found[1]["seconds"], "GB": max(each["GB"] for each in found)}


def measure(job: Job, peers: dict[str, float]) -> dict[str, Any]:
    found = cold_and_warm(
        *([PROGRAM, *job.command.split()] if job.command else [sys.executable, TIMED, "call", job.call])
    )
    if Path("new/model.safetensors").exists() and not Path("model").exists():
        Path("new").rename("model")
    if job.call:
        found["in Python"] = timed("second_call", job.call, cache=LAST_CACHE)
    if job.embedded:
        found["peers"] = sum(peers[name] for name in ("start", *job.embedded, *["MMD"] * job.is_tested))
    return found


def one_size(tables: dict[str, pd.DataFrame], peer_python: Path) -> dict[str, Any]:
    """Every job of the tool, on some files."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, table in tables.items():
            table.to_csv(f"{name}.csv", index=False)
            Path(f"{name}.json").write_text(json.dumps(table["text" if name in BOTH else "answer"].tolist()))
        peers = json.loads(run(sys.executable, TIMED, "peer_stages", *tables))
        peers["MMD"] = timed("mmd", *BOTH, python=peer_python)
        found = {name: measure(job, peers) for name, job in JOBS.items()}
        return found | {"one prediction": json.loads(run(sys.executable, TIMED, "one_prediction"))}


def the_rest(data: Path) -> dict[str, Any]:
    """The commands that take no texts, and as their baseline the imports of the libraries that the study needs."""
    seed = ["reproduce", "--data", data, "--only", "lp_m", "--seeds", 0, "--out", "new", "--profile", "cpu"]
    commands = {
        "--help": ["--help"],
        "cache": ["cache"],
        "reproduce, a seed of LP(M)": seed,
    }
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        found = {name: cold_and_warm(PROGRAM, *command) for name, command in commands.items()}
        for name, command in {
            "report, on that seed": ["report", "--results", "new"],
            "demo": ["demo", "--data", data],
        }.items():
            cost = whole_process(PROGRAM, *command)
            found[name] = {"cold": cost["seconds"], "GB": cost["GB"]}
        imports = whole_process(sys.executable, "-c", "import torch; from transformers import GPT2Model")
    return found | {"imports": imports}


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    peer_python: Annotated[Path, typer.Option(help="The Python of the peers' environment.")],
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print each table as it comes."""
    domains = sentiment_tables(data, 2000)
    reference, current = (
        domains[name][["text", "label"]].sample(frac=1, random_state=0) for name in ("Rotten Tomatoes", "IMDb")
    )
    runs = sample(data, "alpaca_versions").pivot_table("answer", "prompt", "model", "first").dropna()
    data, out, peer_python = data.resolve(), out.resolve(), peer_python.absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        keep = on_this_machine(out / "commands.json")
    for size, (n_reference, n_current, n_prompts) in SIZES.items():
        tables = {"reference": reference[:n_reference], "current": current[:n_current][["text"]]}
        for name, model in {"old": "gpt4_0314", "new": "gpt4_0613"}.items():
            tables[name] = runs[model][:n_prompts].rename("answer").reset_index()
        print(pd.DataFrame(keep(size, partial(one_size, tables, peer_python))).T.to_markdown(floatfmt=".3g"))
    print(pd.DataFrame(keep("the rest", partial(the_rest, data / "sentiment140"))).T.to_markdown(floatfmt=".3g"))


if __name__ == "__main__":
    typer.run(main)
