"""Fuzzes one of our own parsers, which must end in rows or in an `InputError` that no slip of ours caused.

Usage, with atheris installed: python tests/fuzz.py csv|txt|json|zip [-max_total_time=600]
"""

import os
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["shift140"]):
    from shift140 import InputError
    from shift140.inputs.reading import ReadOptions, read
    from shift140.inputs.sheet import with_label_file

from test_exports import EXPORTS, REFUSED, zipped

KIND = sys.argv.pop(1)
SEEDS = {
    "csv": (".csv", ".tsv"),
    "txt": (".txt", ".dat", ".md", ".xml"),
    "json": (".json", ".jsonl", ".js"),
    "zip": (".csv",),
}
WANTED = [ReadOptions(), ReadOptions(label="label", vector=True), ReadOptions(roles=["user"], required=["id"])]
SLIPS = (TypeError, LookupError, AttributeError, ArithmeticError, NameError, AssertionError, StopIteration)
SIDE = read(["Late", "On time"], "current")


def archive(data):
    """Each line names a member and gives its content."""
    members = (line.partition(b"=") for line in data.split(b"\n"))
    return zipped(
        **{name.decode("latin-1").replace("\0", "") or "a": body.replace(b"|", b"\n") for name, _, body in members}
    )


def one(data):
    path = Path(f"input.{KIND}")
    path.write_bytes(archive(data) if KIND == "zip" else data)
    for attempt in (
        lambda: read(path, "reference", WANTED[len(data) % 3]).texts(),
        lambda: with_label_file(SIDE, path),
    ):
        try:
            attempt()
        except InputError as error:
            cause = error.__cause__
            is_ours = cause and "shift140" in traceback.extract_tb(cause.__traceback__)[-1].filename
            if is_ours and isinstance(cause, SLIPS) and str(error).startswith("Cannot read"):
                raise


with tempfile.TemporaryDirectory() as folder:
    crashes = f"-artifact_prefix={Path.cwd()}/"
    os.chdir(folder)
    seeds = Path("seeds")
    seeds.mkdir()
    for name, content in (EXPORTS | {name: content for name, (content, _) in REFUSED.items()}).items():
        if name.endswith(SEEDS[KIND]):
            (seeds / name).write_text("".join(content[:900].splitlines(keepends=True)[:-1]) or content[:900])
    (seeds / "sheet").write_text("row,key,purpose,label,text\n1,k10,random,pos,Late\n")
    (seeds / "wrapped").write_text('{"data": {"items": [{"text": "a b"}]}, "columns": ["a"], "label": {"0": 1}}')
    (seeds / "members").write_text("".join(f"{mood}/{n}.txt=a b|c\n" for mood in ("pos", "train") for n in range(4)))
    atheris.Setup([*sys.argv, "-max_len=1000", "-timeout=10", crashes, str(seeds)], one)
    atheris.Fuzz()
