"""The verdicts follow the results, whoever's they are, and a partial run still has a report."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from shift140 import InputError, cli
from shift140.study.report import site
from shift140.study.report.claims import judge, write_claims
from shift140.study.report.results import Results

COMMITTED = Path(__file__).parents[1] / "results" / "cpu"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(COMMITTED, tmp_path / "run", ignore=shutil.ignore_patterns(".work", "report"))


def edit(run, pattern, change):
    for path in run.glob(f"{pattern}/seed-*.json"):
        change(result := json.loads(path.read_bytes()))
        path.write_text(json.dumps(result))


def always_right(result):
    test = result["parts"]["test"]
    test |= {"predictions": [test["labels"]] * len(test["accuracy"]), "accuracy": [1.0] * len(test["accuracy"])}


def verdicts(run):
    return dict(enumerate(judge(Results(run))["verdict"], start=1))


def test_the_committed_claims_are_current(tmp_path):
    write_claims(Results(COMMITTED), tmp_path)
    assert (tmp_path / "claims.csv").read_bytes() == (COMMITTED / "claims.csv").read_bytes(), "Run `make report`."


@pytest.mark.parametrize(
    ("winner", "expected"),
    [
        ("lp_m", {4: "holds", 5: "holds", 6: "holds"}),
        ("ft_p", {4: "not supported", 7: "holds in part"}),
        ("ft_lp", {5: "not supported"}),
        ("??_p", {7: "holds"}),
    ],
)
def test_a_method_that_is_always_right_turns_the_verdicts(run, winner, expected):
    edit(run, winner, always_right)
    assert expected.items() <= verdicts(run).items()


def test_the_picture_and_size_verdicts_follow_the_panels(run):
    def growing(panel):
        panel["parameters"] = 10 ** (5 + 5 * panel["auc"]["plane"]["auc"])
        panel["collapsed"]["auc"]["plane"]["auc"] = 0.9

    edit(run, "pca_*", growing)
    assert [*verdicts(run).values()][:2] == ["holds", "holds"]
    edit(run, "pca_*", lambda panel: panel.update(p_value=0.5, parameters=1e20 / panel["parameters"]))
    edit(run, "pca_*", lambda panel: panel["collapsed"].update(p_value=0.5))
    assert [*verdicts(run).values()][:2] == ["not supported", "not supported"]


def test_one_seed_settles_nothing(run):
    edit(run, "ft_p", always_right)
    for path in sorted(run.glob("ft_p/*.json"))[1:]:
        path.unlink()
    assert verdicts(run)[4] == "not testable here"


@pytest.mark.parametrize("kept", [[], ["data", "lp_m", "bias", "pca_random_gpt2"]])
def test_what_is_missing_reads_not_run(run, call, tmp_path, monkeypatch, kept):
    """The pages are executed and not rendered, since `test_package.py` renders a whole report."""
    monkeypatch.setattr(site.shutil, "which", lambda name: name)
    monkeypatch.setattr(site, "_render", lambda quarto, project, pages: project)
    for folder in run.iterdir():
        if folder.is_dir() and folder.name not in kept:
            shutil.rmtree(folder)
    pages_folder = tmp_path / "site"
    assert call("report", "--results", run, "--out", pages_folder, "--quiet")[::2] == (0, "")
    assert [claim for claim, verdict in verdicts(run).items() if verdict != "not run"] == ([3, 6] if kept else [])
    assert (run / "claims.csv").read_text().count("not run,not run") == (6 if kept else 8)
    pages = {path.stem: path.read_text(encoding="utf-8") for path in pages_folder.rglob("*.ipynb")}
    assert "It lacks some seeds" in pages["index"]
    assert "**Not run.**" in pages["04_stats"]
    assert not [name for name, page in pages.items() if '"traceback"' in page]


def test_without_quarto_or_a_run_nothing_is_started(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="needs Quarto"):
        site.write_report(run, tmp_path / "site")
    monkeypatch.setattr(sys, "argv", ["shift140", "report", "--results", str(tmp_path / "absent")])
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert "holds no run" in capsys.readouterr().err
    assert not (tmp_path / "site").exists()
