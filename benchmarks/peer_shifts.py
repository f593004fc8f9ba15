"""Runs alibi-detect's MMD, in its own environment, on the trials that carryover.py hands over.

Usage: python peer_shifts.py FOLDER. Prints, as JSON, how many trials of each shift alarm.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

os.environ["DO_NOT_TRACK"] = "1"


def mmd(shift: Any) -> Iterator[bool]:
    import torch
    from alibi_detect.cd import MMDDrift

    vectors = shift["vectors"]
    for seed, (reference, current) in enumerate(zip(shift["reference"], shift["current"], strict=True)):
        torch.manual_seed(seed)
        yield bool(
            MMDDrift(vectors[reference], backend="pytorch", device="cpu").predict(vectors[current])["data"]["is_drift"]
        )


if __name__ == "__main__":
    print(json.dumps([sum(mmd(np.load(path))) for path in sorted(Path(sys.argv[1]).glob("*.npz"))]))
