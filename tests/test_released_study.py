"""Runs that were made by the first release still open, and count as done."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import papermill
import pytest

from shift140.encode.hardware import Hardware
from shift140.study.report.claims import judge
from shift140.study.report.results import Results
from shift140.study.runs import experiment
from shift140.study.runs.experiment import Run
from shift140.study.runs.jobs import plan, registry, select, write_summary
from shift140.study.runs.kernel import notebook_path
from shift140.study.runs.profiles import PROFILES
from shift140.study.runs.store import Store
from shift140.support.files import fingerprint

RELEASED = Path(__file__).parent / "released" / "study"
SMOKE, CPU = RELEASED / "smoke", Path(__file__).parents[1] / "results" / "cpu"


@pytest.fixture
def reopen(monkeypatch, example):
    """A stored run, after every model's repository has gained a commit."""
    monkeypatch.setattr(experiment, "find_model", lambda model, used: SimpleNamespace(revision=used or "newer"))

    def reopen(folder):
        results = Results(folder)
        identity = results.store.identity()
        stand_in = SimpleNamespace(name=identity["data"], checksum=identity["data_checksum"])
        corpus = example if identity["data"] == "example" else stand_in
        return Run(results.profile, corpus, Hardware("cpu", "float32"), results.store)

    return reopen


def not_done(run, *only):
    return [job.name for job in plan(run.profile, select(run.profile, only)) if not job.is_done(run)]


def test_every_job_of_the_cpu_profile_is_done_in_the_committed_run(reopen):
    assert not_done(reopen(CPU)) == []


def test_what_a_released_smoke_run_holds_is_done_and_the_rest_is_not(reopen):
    held = [folder.name for folder in SMOKE.iterdir() if folder.is_dir()]
    assert not_done(reopen(SMOKE), *held, "ft_m") == ["ft_m-0"]


@pytest.mark.parametrize("folder", [SMOKE, CPU], ids=["smoke", "cpu"])
def test_the_tables_are_written_as_they_were(reopen, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "run", ignore=shutil.ignore_patterns("*.csv", ".work", "report"))
    run = replace(reopen(folder), store=Store(copy))
    for summary in {each.summary for each in registry(run.profile).values() if each.summary}:
        write_summary(run, summary)
    for name in ("summary.csv", "recipes.csv", "rlhf.csv"):
        assert (copy / name).read_text() == (folder / name).read_text()


def test_the_claims_have_the_released_verdicts_and_figures():
    released, claims = pd.read_csv(SMOKE / "claims.csv"), judge(Results(SMOKE))
    pd.testing.assert_frame_equal(claims[["claim", "verdict"]], released[["claim", "verdict"]])
    assert claims.columns.tolist() == released.columns.tolist()
    for now, then in zip(claims["ours"], released["ours"], strict=True):
        assert set(re.findall(r"[+-]?\d+(?:\.\d+)?", now)) == set(re.findall(r"[+-]?\d+(?:\.\d+)?", then))


@pytest.mark.parametrize("name", PROFILES)
def test_every_experiment_has_its_released_settings_and_every_profile_its_jobs(name, example, monkeypatch, tmp_path):
    """`profiles.json` has a digest of each experiment's settings on the example, with every revision left blank."""
    released = json.loads((RELEASED / "profiles.json").read_bytes())[name]
    monkeypatch.setattr(experiment, "find_model", lambda model, used: SimpleNamespace(revision=""))
    run = Run(PROFILES[name], example, Hardware("cpu", "float32"), Store(tmp_path))
    digests = {name: fingerprint(each.stored_settings(run)) for name, each in registry(run.profile).items()}
    assert released["settings"].items() <= digests.items()
    assert set(released["jobs"].split()) <= {job.name for job in plan(run.profile, select(run.profile))}


def test_the_notebook_takes_the_released_parameters():
    parameters = papermill.inspect_notebook(str(notebook_path()))
    defaults = {name: parameter["default"] for name, parameter in parameters.items()}
    unset = dict.fromkeys(["model", "data", "out", "device", "preferences", "judge"], "None")
    unset |= dict.fromkeys(["precision", "panel", "domains", "settings"], "None")  # newer, and so optional
    assert defaults == {"experiment": '"lp_m"', "seed": "0", "profile": '"smoke"', **unset}


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("demo", "data out device"),
        ("report", "results out"),
        ("reproduce", "profile data out only seeds model preferences judge device download-only engine address"),
    ],
)
def test_the_commands_take_the_released_flags(call, command, flags):
    status, output, _ = call(command, "--help")
    assert status == 0
    assert set(flags.split()) <= set(re.findall(r"--([a-z-]+)", output))
