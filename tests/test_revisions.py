"""A study keeps each model's revision, although the model's repository gains a commit."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from studying import complete, missing

from shift140.encode import snapshot
from shift140.encode.hardware import Hardware
from shift140.study.runs.experiment import Run
from shift140.study.runs.jobs import claim
from shift140.study.runs.profiles import MINILM, get_profile
from shift140.study.runs.reproduce import fetch_models
from shift140.study.runs.store import Store
from shift140.support.errors import InputError

RELEASED = Path(__file__).parent / "released" / "study" / "smoke"
RELEASED_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"


class Hub:
    """Stands in for the repository of any model, and notes the commits that are fetched."""

    def __init__(self, folder, files):
        self.folder, self.files, self.fetched = folder, files, set()
        self.commit("first")

    def commit(self, name):
        self.latest = shutil.copytree(self.files, self.folder / name).name
        self.fetched.clear()

    def fetch(self, model):
        commit = model.partition("@")[2].removeprefix("v2:") or self.latest
        self.fetched.add(commit)
        return self.folder / commit


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub", tiny["gpt2"])
    monkeypatch.setattr(snapshot, "_from_hub", hub.fetch)
    return hub


@pytest.fixture
def run(hub, example, tmp_path):
    return Run(get_profile("smoke"), example, Hardware("cpu", "float32"), Store(tmp_path / "out"))


def revisions(run, *names):
    return [result["settings"]["revision"] for name in names for result in run.store.load(name)]


def as_released(run):
    (run.store.folder / "run.json").write_text(json.dumps({"format": 1, "settings": run.identity()}))


@pytest.mark.parametrize("mark", ["", "v2:"])
def test_a_run_resumes_at_its_revision_and_loads_no_other(run, hub, monkeypatch, mark):
    monkeypatch.setattr(snapshot, "is_familiar", lambda folder: not mark)
    complete(run, "lp_m", seeds=[0])
    hub.commit("second")
    assert fetch_models(run, {"lp_m": [1], "ft_m": [0]}) == {}
    complete(replace(run), "lp_m", "ft_m")
    assert revisions(run, "lp_m", "ft_m") == [f"{mark}first"] * 3
    assert hub.fetched == {"first"}


def test_the_revision_holds_from_before_the_first_result_and_inside_the_check(run, hub):
    run.profile = replace(run.profile, panel_size=40)
    claim(run, ["remainder"])
    hub.commit("second")
    complete(replace(run), "remainder")  # as on another node
    assert (revisions(run, "remainder"), hub.fetched) == (["first"], {"first"})
    assert json.loads((run.store.folder / "run.json").read_bytes())["revisions"] == {MINILM: "first"}


def test_a_new_run_takes_the_latest_revision(run, hub, tmp_path):
    complete(run, "lp_m")
    hub.commit("second")
    other = replace(run, store=Store(tmp_path / "other"))
    complete(other, "lp_m")
    assert revisions(other, "lp_m") == ["second"] * 2


def test_a_released_run_resumes_at_the_revision_in_its_results(run, hub):
    shutil.copytree(RELEASED, run.store.folder)
    hub.commit(RELEASED_REVISION)
    hub.commit("second")
    complete(run, "lp_m", "rf_lp_m", seeds=[5])
    assert set(revisions(run, "lp_m", "rf_lp_m")) == hub.fetched == {RELEASED_REVISION}
    assert missing(run, "lp_m", [0, 5]) == missing(run, "rf_lp_m", [5]) == []


def test_experiments_that_the_release_ran_at_two_revisions_each_keep_their_own(run, hub, tmp_path):
    complete(run, "ft_p")
    shutil.rmtree(run.store.folder / "ft_lp")
    hub.commit("second")
    other = replace(run, store=Store(tmp_path / "other"))
    complete(other, "bias", seeds=[0])
    shutil.copytree(other.store.folder / "bias", run.store.folder / "bias")
    as_released(run)
    hub.commit("third")
    complete(run, "bias", "ft_lp")
    assert revisions(run, "bias", "ft_p", "ft_lp") == ["second"] * 2 + ["first"] * 3


def test_results_that_the_release_may_have_misread_are_done_but_get_no_more_seeds(run, monkeypatch):
    complete(run, "lp_m")
    as_released(run)
    monkeypatch.setattr(snapshot, "is_familiar", lambda folder: False)
    assert missing(run, "lp_m", range(3)) == [2]
    with pytest.raises(InputError, match="may have misread it; give --out a new folder"):
        complete(run, "lp_m", seeds=[2])


def test_a_local_model_that_has_changed_is_refused(run, hub):
    run.profile = replace(run.profile, model=str(hub.folder / "first"))
    complete(run, "lp_m")
    (hub.folder / "first" / "merges.txt").write_text("a b")
    with pytest.raises(InputError, match=r"other settings \(revision"):
        complete(run, "lp_m")
