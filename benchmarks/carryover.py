"""Power on the generated shifts that the test was not developed on, beside alibi-detect's MMD."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from harness import RESULTS, Bench, digest_of, kept, trial_pool
from shifts import TRIALS, Shift, generate

WITH_LABELS = ("class mix", "length")  # one kind that labels should help with, and one that they should not


def ours(shift: Shift) -> dict[str, Any]:
    bench, ways = Bench(shift.case.texts), {"shift140": None}
    ways |= {"shift140 with labels": shift.labels} if shift.kind in WITH_LABELS else {}
    alarms = {
        name: sum(bench.alarms(trial_pool(shift.at(trial), trial, labels), trial) for trial in range(TRIALS))
        for name, labels in ways.items()
    }
    return {"kind": shift.kind, "trials": TRIALS, "alarms": alarms}


def peer(shifts: dict[str, Shift], python: Path) -> dict[str, int]:
    """The alarms of the MMD in an environment of its own. It is handed each trial, and our first encoder's vectors."""
    with tempfile.TemporaryDirectory() as folder:
        for number, shift in enumerate(shifts.values()):
            reference, current = zip(*(shift.at(trial).draw(trial) for trial in range(TRIALS)), strict=True)
            texts = shift.case.texts
            vectors = Bench(texts).reader(trial_pool(shift.case, 0))(texts)
            np.savez(Path(folder, f"{number:03}"), vectors=vectors, reference=reference, current=current)
        command = [python, Path(__file__).with_name("peer_shifts.py"), folder]
        return dict(zip(shifts, json.loads(subprocess.check_output(command)), strict=True))


def main(
    data: Annotated[Path, typer.Argument(help="The folder of datasets.")],
    peer_python: Annotated[Path | None, typer.Option(help="The Python of the peers' environment.")] = None,
    out: Annotated[Path, typer.Option(help="Results found here are not measured again.")] = RESULTS,
) -> None:
    """Print the power of each tool, by kind of shift."""
    shifts = generate(data, "report")
    found = {name: kept(out / "carryover.json", name, partial(ours, shift)) for name, shift in shifts.items()}
    table = pd.DataFrame({name: each["alarms"] for name, each in found.items()}).T
    code = digest_of(*(Path(__file__).with_name(name) for name in ("shifts.py", "peer_shifts.py")))
    if peer_python:
        table["mmd"] = kept(out / "carryover_peers.json", "mmd", partial(peer, shifts, peer_python), code)
    power = table / TRIALS
    print(power.groupby(lambda name: shifts[name].kind).mean().T.assign(all=power.mean()).to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    typer.run(main)
