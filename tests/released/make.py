"""Makes these fixtures, but for `study/`, from the bundled example. Those in `f71a273/` were made by that release, and
the others by c1eb727, apart from `state/`.

Run it with a release installed, in an empty folder, to pin that release beside these. Never run it over these files.
"""

import inspect
import json
import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pandas as pd
import typer

import shift140
from shift140.cli import app

WATCHING = "--reference reference.csv --every 20 --precision int8"
WATCHING_CHATS = "--reference chats.jsonl --every 20 --model fast --no-text"


def signatures():
    """Each public function's parameters: their kind, and their default if they have one."""
    functions = {name: getattr(shift140, name) for name in shift140.__all__ if name != "InputError"}
    return {
        name: {
            each.name: [each.kind.name, repr(each.default)] for each in inspect.signature(function).parameters.values()
        }
        for name, function in functions.items()
    }


def flags():
    """Each command's flags and arguments: their default, and whether they are required or repeat."""
    return {
        name: {each.opts[0]: [str(each.default), each.required, each.multiple] for each in command.params}
        for name, command in typer.main.get_command(app).commands.items()
    }


def run(command):
    return subprocess.check_output([Path(sys.executable).with_name("shift140"), *command.split()], text=True)


if __name__ == "__main__":
    os.environ["SHIFT140_CACHE"] = "cache"
    Path("interface.json").write_text(json.dumps({"signatures": signatures(), "flags": flags()}, indent=1) + "\n")
    example = pd.read_csv(files("shift140") / "assets/example.csv", skiprows=1)
    reference, current = (example[example["set"] == name].head(count) for name, count in [("P", 60), ("M", 50)])
    reference[["text", "label"]].to_csv("reference.csv", index=False)
    pd.concat([current, reference.head(2)])[["text"]].to_csv("current.csv", index=False)

    sides = "reference.csv current.csv --precision int8"
    Path("check.json").write_text(run(f"check {sides} --label-column label --json"))
    run(f"advise {sides} --to-label 50 --out first")
    sheet, labels = pd.read_csv("first/to_label.csv"), example.set_index("text")["label"]
    sheet.assign(label=labels[sheet["text"]].to_numpy()).to_csv("filled.csv", index=False)
    run(f"advise {sides} --current-labels filled.csv --to-label 6 --out advice")
    Path("predictions.csv").write_text(run("predict advice current.csv"))
    run("embed current.csv --out vectors --precision int8 --shard-rows 30")
    Path("monitor.json").write_text(run(f"monitor current.csv {WATCHING} --state state --json"))
    Path("audit.json").write_text(run("audit reference.csv current.csv --precision int8 --json"))

    chats = [
        [{"role": "system", "content": f"The customer is Quibble{at}."}, {"role": "user", "content": text}]
        for at, text in enumerate(example["text"].head(60))
    ]
    for name, some in {"chats.jsonl": chats[:30], "new_chats.jsonl": chats[30:]}.items():
        pd.DataFrame({"messages": some}).to_json(name, orient="records", lines=True)
    run(f"monitor new_chats.jsonl {WATCHING_CHATS} --state chat_state")

    shutil.rmtree("cache/tables")
    shutil.rmtree("first")
    for unneeded in ("advice/report.html", "vectors/.lock", "state/.lock", "chat_state/.lock"):
        Path(unneeded).unlink(missing_ok=True)
