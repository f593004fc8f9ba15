"""The comparison on many domains: from a user's files to a report, and the verdicts that follow from it."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score
from studying import complete, missing

from shift140 import InputError
from shift140.study.atlas import verdicts
from shift140.study.atlas.answers import Atlas, Setting, write_atlas
from shift140.study.atlas.domains import open_domains, packed
from shift140.study.atlas.methods import METHODS
from shift140.study.atlas.verdicts import CLAIMS, Sizes
from shift140.study.report import site

COMMITTED = Path(__file__).parents[1] / "results" / "cpu"
SENTIMENT = Setting("intfloat/e5-small-v2", "sentiment")
MOODS = {"good": "wonderful", "plain": "ordinary", "bad": "dreadful"}
WIDTH = 512  # enough for a probe to learn its labelled rows by heart


def reviews(subject, size=60):
    words = ["the", "old", "new", "red", "blue", "small", "large", "first", "last", "early", "late", "near", "far"]
    rng, labels = np.random.default_rng(len(subject)), np.resize([*MOODS], size)
    texts = [f"Our {subject} was {MOODS[label]} {' '.join(rng.choice(words, 5))}" for label in labels]
    return pd.DataFrame({"text": texts, "label": labels})


def manifest(folder, more="", **tables):
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    (folder / "domains.toml").write_text("".join(f'[[domain]]\ndata = "{name}.csv"\n' for name in tables) + more)
    return folder / "domains.toml"


def test_three_files_become_a_table_and_a_report(call, tiny, tmp_path, monkeypatch):
    path = manifest(tmp_path, shop=reviews("parcel"), app=reviews("app"), survey=reviews("appointment"))
    saved_otherwise = reviews("app").rename(columns=str.title).assign(Label=lambda table: table["Label"].str.upper())
    saved_otherwise.to_csv(tmp_path / "app.csv", sep=";", index=False)
    monkeypatch.chdir(tmp_path)
    command = ["reproduce", "--domains", path.name, "--profile", "smoke", "--model", tiny["bert"]]
    status, printed, errors = call(*command)
    assert status == 0, errors
    assert errors.index("Estimated cost") < errors.index("[1/13]")
    assert "lp_both" in printed

    table = pd.read_csv(out := tmp_path / "runs" / "domains-smoke" / "atlas.csv")
    assert [*table] == ["source", "target", "model", "method", "labels", "seeds", "accuracy", "low", "high"]
    assert table.groupby(["source", "target"]).size().tolist() == [3 + 5 * 2] * 6
    assert {*table["method"]} == {*METHODS}
    assert table.eval("0 <= low <= accuracy <= high <= 100").all()
    assert "13 of 13 jobs are done" in call(*command)[2]

    monkeypatch.setattr(site.shutil, "which", lambda name: name)
    monkeypatch.setattr(site, "_render", lambda quarto, project, pages: project)
    assert call("report", "--results", out.parent)[0] == 0
    (page,) = (path.read_text(encoding="utf-8") for path in out.parent.glob("report/**/*.ipynb"))
    assert "of the 6 pairs" in page
    assert page.count("**Not run.**") == 3  # one part needs a focus, and two need families
    assert not [end for end in re.findall(r"[+-]\d+\.\d(?= to|\))", page) if abs(float(end)) > 100]
    assert not re.search("we added|the runs had|before the runs", page)
    assert not [path for path in out.parent.rglob("*.json") if "wonderful" in path.read_text()]

    reviews("basket").to_csv(tmp_path / "shop.csv", index=False)
    status, _, errors = call(*command)
    assert (status, "data_checksum" in errors) == (2, True)


def test_the_example_runs_with_its_focus(tiny, tmp_path, one_thread):
    complete(run := open_domains("smoke", "example", tiny["gpt2"], tmp_path), "domains", "probes", "ft_source")
    atlas = Atlas(tmp_path)
    assert atlas.focus == (tiny["gpt2"], ("P", "M"))
    shapes = {name: atlas.answers(tiny["gpt2"], ("P", name), "ft_source").right.shape for name in run.corpus.domains}
    assert shapes == {"P": (2, 40), "M": (2, 80), "Stays": (2, 60)}


@pytest.mark.parametrize("is_chance", [False, True])
def test_no_probe_is_scored_on_a_row_that_it_has_seen(tiny, tmp_path, hashed, is_chance):
    target = reviews("app", 400)
    if is_chance:
        target["text"] += [f" word{row}" * 3 for row in range(400)]
        target["label"] = np.random.default_rng(0).permutation(target["label"])
    run = open_domains("cpu", manifest(tmp_path, shop=reviews("parcel"), app=target), tiny["bert"], tmp_path)
    run.profile = replace(run.profile, atlas=replace(run.profile.atlas, labels=(30, 300), draws=5))
    complete(run, "domains", "probes")
    table = write_atlas(Atlas(tmp_path), tmp_path).query("labels == 300")
    assert table[["target", "method"]].to_numpy().tolist() == [["app", "lp_target"], ["app", "lp_both"]]
    assert (table["low"] < 100 / 3).all() if is_chance else (table["accuracy"] > 99).all()


def test_copies_and_unlabelled_rows_are_left_out_and_classes_renamed(tmp_path):
    shop, app = reviews("parcel"), reviews("app")
    app = pd.concat([app, shop[:5].assign(text=shop["text"].str.upper()), reviews("phone")[:3].assign(label=None)])
    app["label"] = app["label"].map({"bad": 0, "plain": 1, "good": 2})
    more = 'name = "=1+1 <b>"\nclasses = { 0 = "bad", 2 = "Good" }'
    domains = open_domains("smoke", manifest(tmp_path, more, shop=shop, app=app), out=tmp_path).corpus.domains
    assert {
        name: table.groupby("class")["label"].agg(["max", "size"]).T.to_dict("list") for name, table in domains.items()
    } == {
        "shop": {"bad": [1, 20], "Good": [0, 20], "plain": [2, 20]},
        "1 1 b": {"bad": [1, 20], "Good": [0, 20]},
    }


@pytest.mark.parametrize(
    ("app", "more", "cause"),
    [
        (reviews("app").assign(label=[0, 4] * 30), "", "a pair must share two"),
        (reviews("app", 20), "", "app has 20 labelled texts"),
        (reviews("parcel"), "", "app has 0 labelled texts"),
        (reviews("app").rename(columns={"label": "mood"}), "", "label"),
        (reviews("app"), 'name = "Shop"', "two domains called Shop"),
        (reviews("app"), 'task = "spam"', "only domain of its task"),
        (reviews("app"), 'by = "text"', "No text of app.csv has 30 texts"),
        (reviews("app", 1530).assign(day=np.arange(1530) % 51), 'by = "day"', "more than 50 domains"),
        (reviews("app"), 'classes = ["up", "down"]', "none of its `classes`; list some of .'good'"),
        (reviews("app").assign(user=1), 'group_column = "user"', "too few and large"),
        (reviews("app"), '[focus]\nsource = "shop"\ntarget = "web"', "no domain 'web'; choose from shop, app"),
    ],
)
def test_a_manifest_that_cannot_work_is_refused_with_its_cause(tmp_path, app, more, cause):
    with pytest.raises(InputError, match=cause):
        open_domains("smoke", manifest(tmp_path, more, shop=reviews("parcel"), app=app), out=tmp_path)


def test_a_small_domain_sets_the_labels_of_its_task_and_a_tiny_part_is_skipped(tiny, tmp_path, hashed, capsys):
    years = pd.concat([reviews("app", 400).assign(year=2024), reviews("phone", 4).assign(year=2025)])
    path = manifest(tmp_path, 'by = "year"', shop=reviews("parcel"), app=years)
    run = open_domains("cpu", path, tiny["bert"], tmp_path)
    assert "fewer than 30 texts: 1." in capsys.readouterr().err
    complete(run, "domains")
    assert (Atlas(tmp_path).sizes("2024"), [*run.corpus.domains]) == ([10, 30], ["shop", "2024"])


def test_a_task_that_is_added_at_the_end_leaves_the_others_done(tiny, tmp_path, hashed):
    tables = {"shop": reviews("parcel"), "app": reviews("app")}
    complete(open_domains("smoke", manifest(tmp_path, **tables), tiny["bert"], tmp_path), "domains", "probes")
    more = "".join(f'[[domain]]\ndata = "{name}.csv"\ntask = "travel"\n' for name in ("bus", "tram"))
    for name in ("bus", "tram"):
        reviews(name).to_csv(tmp_path / f"{name}.csv", index=False)

    def reopened():
        return open_domains("smoke", manifest(tmp_path, more, **tables), tiny["bert"], tmp_path)

    assert [missing(reopened(), f"probes_bert_{name}", [0]) for name in ("shop", "bus")] == [[], [0]]
    complete(reopened(), "domains", "probes")
    assert [*Atlas(tmp_path).domains] == ["shop", "app", "bus", "tram"]
    reviews("ferry").to_csv(tmp_path / "tram.csv", index=False)
    with pytest.raises(InputError, match="data_checksum"):
        missing(reopened(), "probes_bert_bus", [0])


def test_balanced_accuracy_is_scikit_learns():
    atlas = Atlas(COMMITTED)
    answers = atlas.answers(SENTIMENT.model, ("Yelp", "TweetEval"), "ft_source")
    labels = np.array(atlas.domains["TweetEval"]["labels"][: answers.right.shape[1]])
    expected = 100 * balanced_accuracy_score(labels, np.where(answers.right[0], labels, 1 - labels))
    assert atlas.balanced.accuracy(answers).value == pytest.approx(expected)
    assert atlas.accuracy(answers).value == pytest.approx(answers.right[0].mean())


def test_a_released_atlas_opens_with_its_one_description(tmp_path):
    store = edited(tmp_path, "none", None).store
    tasks = [store.load(f"domains_{task}")[0] for task in ("sentiment", "inference", "relevance")]
    domains = {name: each for task in tasks for name, each in task["domains"].items()}
    for domain in domains.values():
        del domain["labels"]
    effects = [effect for task in tasks for effect in task["effects"]]
    store.save(
        {"experiment": "domains", "seed": 0, "settings": tasks[0]["settings"], "domains": domains, "effects": effects}
    )
    for folder in store.folder.glob("domains_*"):
        shutil.rmtree(folder)
    released = Atlas(tmp_path)
    assert CLAIMS[0].in_setting(released, SENTIMENT) == CLAIMS[0].in_setting(Atlas(COMMITTED), SENTIMENT)
    with pytest.raises(InputError, match="--only domains"):
        _ = released.balanced


def test_the_committed_table_is_current_and_whole(tmp_path):
    table = write_atlas(Atlas(COMMITTED), tmp_path)
    assert (tmp_path / "atlas.csv").read_bytes() == (COMMITTED / "atlas.csv").read_bytes(), "Run `make report`."
    assert (table.groupby(["model", "source", "target"]).size() >= 3 + 4 * 4).sum() >= 42


def edited(folder, pattern, change):
    shutil.copytree(COMMITTED / "atlas", folder / "atlas", ignore=shutil.ignore_patterns(".work"))
    for path in folder.glob(f"atlas/{pattern}/seed-*.json"):
        change(result := json.loads(path.read_bytes()))
        path.write_text(json.dumps(result))
    return Atlas(folder)


@pytest.mark.parametrize(
    ("winner", "expected", "labels"),
    [
        ("lp_target", ["holds", "holds"], 10),
        ("ft_source", ["not supported", None], np.inf),
        ("ft_lp", [None, "not supported"], None),
    ],
)
def test_a_method_that_is_always_right_turns_the_verdicts(tmp_path, winner, expected, labels):
    def always_right(result):
        for fit in (fit for fit in result.get("fits", []) if fit["method"] == winner):
            fit["right"] = [packed(np.ones(fit["rows"], bool))] * len(fit["right"])

    atlas = edited(tmp_path, "*", always_right)
    for claim, verdict in zip(CLAIMS, expected, strict=False):
        assert verdict is None or (claim.on_focus(atlas)[1], claim.in_setting(atlas, SENTIMENT)[1]) == (verdict,) * 2
    assert labels is None or {*verdicts.labels_to_overtake(atlas, SENTIMENT).values()} == {labels}


@pytest.mark.parametrize(("slope", "verdict"), [(0.1, "holds"), (0, "not supported")])
def test_the_verdict_on_size_follows_the_pictures(tmp_path, slope, verdict):
    rng = np.random.default_rng(0)

    def on_a_line(result):
        auc = 0.6 + slope * np.log10(result["parameters"] / 1e8)
        for each in result["kept"] + result["collapsed"]:
            each |= {"plane": rng.normal(auc, 0.001), "halves": rng.normal(auc, 0.002, 20).tolist()}

    sizes = Sizes(edited(tmp_path, "size_*", on_a_line))
    assert sizes.gain("kept", on_all=True).value == pytest.approx(slope, abs=0.005)
    assert [sizes.finding(on_all=on_all)[1] for on_all in (False, True)] == [verdict] * 2
