"""A fresh process loads only the libraries that its check needs."""

import json
import subprocess
import sys

import pytest
from made_up import UNUSUAL, sentences

SLOW = ("onnxruntime", "scipy.optimize", "scipy.stats", "sklearn", "torch")
PROGRAM = f"""
import atexit, sys, shift140.cli
atexit.register(lambda: print(*(name for name in {SLOW} if name in sys.modules), file=sys.stderr))
shift140.cli.main()
"""


@pytest.mark.parametrize(
    ("current", "verdict", "loaded"),
    [
        (sentences(60, 2), "no shift found", []),
        (sentences(60, 2, UNUSUAL), "shift", ["scipy.optimize", "scipy.stats"]),
    ],
)
def test_a_repeated_check(call, tmp_path, current, verdict, loaded):
    for name, texts in {"a.json": sentences(60, 1), "b.json": current}.items():
        (tmp_path / name).write_text(json.dumps(texts))
    arguments = ["check", tmp_path / "a.json", tmp_path / "b.json", "--json", "--device=cpu"]
    first = json.loads(call(*arguments)[1])
    again = subprocess.run([sys.executable, "-c", PROGRAM, *arguments], capture_output=True, text=True, check=True)
    assert (first["verdict"], json.loads(again.stdout)["verdict"]) == (verdict, verdict)
    assert again.stderr.splitlines()[-1].split() == loaded
