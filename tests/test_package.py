"""The exported code is current, and the wheel works away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers

from shift140.study.lp_ft import STUDY
from shift140.study.runs.jobs import select
from shift140.study.runs.profiles import GPT2, TINY_BERT, get_profile

ROOT = Path(__file__).parents[1]


def copy_source(target):
    ignored = shutil.ignore_patterns(".*", "__pycache__")
    for name in ("nbs", "shift140"):
        shutil.copytree(ROOT / name, target / name, ignore=ignored)
    for name in ("LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "settings.ini", "setup.py"):
        shutil.copy(ROOT / name, target)
    return target


def modules(root):
    return {path.relative_to(root): path.read_text(encoding="utf-8") for path in (root / "shift140").rglob("*.py")}


def test_exports_are_current(tmp_path):
    for path in modules(copy_source(tmp_path)):
        (tmp_path / path).unlink()
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=tmp_path, check=True)
    assert modules(tmp_path) == modules(ROOT), "Run `make export`."


def test_no_output_names_the_machine_that_made_it():
    notebooks = (ROOT / "nbs").rglob("*.ipynb")
    assert not [path for path in notebooks if "site-packages" in path.read_text(encoding="utf-8")]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs the program from a wheel that was built from the source distribution and installed in an empty folder."""
    source, site = copy_source(tmp_path_factory.mktemp("source")), tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "build", source], check=True)
    (wheel,) = source.glob("dist/*.whl")
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, wheel], check=True)
    shutil.rmtree(source)

    def run(*arguments, cwd, most_lines):
        environment = os.environ | {"PYTHONPATH": str(site)}
        where = subprocess.check_output(
            [sys.executable, "-c", "import shift140; print(shift140.__file__)"], cwd=cwd, env=environment, text=True
        )
        assert Path(where.strip()).is_relative_to(site)
        done = subprocess.run([site / "bin" / "shift140", *arguments], cwd=cwd, env=environment, capture_output=True)
        log = done.stderr.decode()
        assert done.returncode == 0, log
        assert len(log.splitlines()) <= most_lines, log
        assert not re.search(r"\r|\x1b|%\|", log), log
        return done.stdout.decode()

    return run


def test_the_demo_runs_from_the_wheel(installed, tiny, tmp_path):
    """A folder of that name stands in for GPT-2. The check has its real model."""
    shutil.copytree(tiny["gpt2"], tmp_path / GPT2)
    output = installed("demo", "--data", "example", "--quiet", cwd=tmp_path, most_lines=0)
    assert "model-written and model-labelled" in output
    assert "A linear probe trained on 102 of M" in output
    assert "<h1>Shift: the current texts differ" in (tmp_path / "shift140-demo" / "report.html").read_text(
        encoding="utf-8"
    )
    assert (tmp_path / "shift140-demo" / "p_against_m.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def smoke(installed, headed, tmp_path_factory):
    """The whole profile. A folder takes the place of the Hub's model of that name, so its three largest can be tiny."""
    folder, pipeline = tmp_path_factory.mktemp("smoke"), get_profile("smoke").rlhf
    stand_ins = [
        (pipeline.policy, headed["gpt2"], transformers.AutoModelForCausalLM),
        (pipeline.judge, headed["bert"], transformers.AutoModelForSequenceClassification),
        (pipeline.encoder, headed["bert"], transformers.AutoModel),
    ]
    torch.manual_seed(0)
    for name, source, kind in stand_ins:
        config = transformers.AutoConfig.from_pretrained(source, num_hidden_layers=4)
        kind.from_config(config).save_pretrained(folder / name)
        transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFT140_CACHE", str(folder / "cache"))
        options = ["--profile=smoke", "--data=example", f"--model={TINY_BERT}"]
        options.append("--precision=float32")  # the quickest for tiny models; test_paper.py has bfloat16
        assert "bundled example" in installed("reproduce", *options, cwd=folder, most_lines=100)  # a few for each job
    return folder / "runs" / "smoke"


def test_the_smoke_profile_runs_from_the_wheel(smoke):
    summary = pd.read_csv(smoke / "summary.csv", index_col="experiment")
    assert summary.index.tolist() == [design.name for design in STUDY]
    assert summary.columns.tolist() == ["seeds", "train", "validation", "test", "test_se"]
    assert summary.loc["bias", "test"] > 80  # the example's two sets plainly differ
    assert all((smoke / name / "seed-00.json").exists() for name in select(get_profile("smoke")))


def test_the_report_of_a_fresh_run_renders_from_the_wheel(quarto, installed, smoke, tmp_path):
    assert "index.html" in installed("report", "--results", smoke, cwd=tmp_path, most_lines=9)
    pages = {path: path.read_text(encoding="utf-8") for path in (smoke / "report").glob("**/*.html")}
    assert len(pages) == 8
    index = pages[smoke / "report" / "index.html"]
    assert "inconclusive on 120 tweets" in index
    assert f"{Path(TINY_BERT).name} on the bundled example" in index
    for path, page in pages.items():
        without_source = re.sub(r'<pre class="sourceCode.*?</pre>|<code>\S+\.ipynb</code>', "", page, flags=re.DOTALL)
        assert not re.search(r"[Nn]ot run|\bnan\b|Traceback|\.ipynb", without_source), path
        assert 'class="img-fluid' in page
        assert all((path.parent / link).exists() for link in re.findall(r'(?:href|src)="([\w./-]+)[#"]', page))
