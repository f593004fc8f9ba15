"""Runs alibi-detect's online MMD, in its own environment, on the streams that streams.py hands over.

Usage: python peer_streams.py STREAMS.npz. Prints, as JSON, the window of each first alarm, by its memory.

Its statistic is read at the end of each window. Its threshold is what one in 200 draws of unchanged rows exceeds,
which is a better calibration than it could get from the reference alone.
"""

import json
import os
import sys
from typing import Any
from unittest.mock import patch

os.environ["DO_NOT_TRACK"] = "1"

import numpy as np
import torch
from alibi_detect.cd import MMDDriftOnline
from alibi_detect.cd.pytorch.mmd_online import MMDDriftOnlineTorch

WINDOW, EVERY, DRAWS = 100, 200, 2000


def first_alarms(task: Any, size: int) -> list[int | None]:
    torch.manual_seed(0)
    rng, reference, unchanged = np.random.default_rng(0), task["reference"], task["unchanged"]
    with patch.object(MMDDriftOnlineTorch, "_configure_thresholds", lambda self: setattr(self, "thresholds", [np.inf])):
        detector = MMDDriftOnline(reference, EVERY * WINDOW, size, backend="pytorch", device="cpu", verbose=False)
    inside = detector._detector
    start = inside.test_window.numpy()

    def statistic(rows: Any) -> float:
        """What it gives after these rows, without the time that it takes to feed them one by one."""
        inside.test_window = torch.from_numpy(np.roll(rows[-size:], 1, axis=0))
        inside.k_xy = inside.kernel(inside.x_ref[inside.ref_inds], inside.test_window)
        return float(detector.score(rows[-1]))

    threshold = np.quantile(
        [statistic(rng.choice(unchanged, size, replace=False)) for _ in range(DRAWS)], 1 - 1 / EVERY
    )
    found = []
    for stream in task["streams"]:
        ends = range(WINDOW, len(stream) + 1, WINDOW)
        alarms = (at for at, end in enumerate(ends) if statistic(np.vstack([start, stream[:end]])) > threshold)
        found.append(next(alarms, None))
    return found


if __name__ == "__main__":
    task = np.load(sys.argv[1])
    print(json.dumps({f"alibi-detect, {size} rows": first_alarms(task, size) for size in (100, 200, 400)}))
