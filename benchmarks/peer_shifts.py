"""Runs alibi-detect's MMD, or shift140 0.1, in its own environment, on the trials that carryover.py hands over.

Usage: python peer_shifts.py mmd|released FOLDER. Prints, as JSON, how many trials of each shift alarm.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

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


def released(shift: Any) -> Iterator[bool]:
    import shift140

    texts = shift["texts"].astype(object)
    vectors = dict(zip(texts, shift140.embed(texts), strict=True))
    with patch("shift140.api.embed", lambda some, **_: np.array([vectors[text] for text in some])):  # to embed once
        for seed, (reference, current) in enumerate(zip(shift["reference"], shift["current"], strict=True)):
            yield bool(shift140.shift_test(texts[reference], texts[current], seed=seed).p_value <= 0.05)


if __name__ == "__main__":
    alarms = {"mmd": mmd, "released": released}[sys.argv[1]]
    print(json.dumps([sum(alarms(np.load(path))) for path in sorted(Path(sys.argv[2]).glob("*.npz"))]))
