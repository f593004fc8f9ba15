"""The whole `paper` profile, with fewer rows, epochs and seeds, on tiny random models of the real ones' classes."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from stand_ins import LLAMA, PAPER, STAND_INS, save_stand_ins

from shift140.encode import snapshot
from shift140.encode.encoder import Encoder
from shift140.encode.hardware import Hardware
from shift140.encode.readout import Readout
from shift140.study.experiments import cost, surface
from shift140.study.experiments.rlhf import PENALTIES
from shift140.study.experiments.transfer import recipes
from shift140.study.lp_ft import STUDY
from shift140.study.pca_shift import PANELS
from shift140.study.report.claims import NOT_TESTABLE
from shift140.study.report.results import Results
from shift140.study.runs.experiment import Run
from shift140.study.runs.jobs import plan, run_job, select
from shift140.study.runs.profiles import PROFILES, TINY_BERT
from shift140.study.runs.reproduce import fetch_models, reproduce
from shift140.study.runs.store import Store
from shift140.train.probe import Schedule

SHRUNK = replace(
    PAPER,
    model=PAPER.rlhf.policy,  # a shallower GPT-2 than the recipes need
    seeds=dict.fromkeys(PAPER.seeds, 2),
    own_seeds={"ft_lp": 3},
    p_size=30,
    m_size=12,
    smaller_m_sizes=(6,),
    bias_sizes=(6, 20),
    panel_size=40,
    cost_size=4,
    probe=replace(PAPER.probe, epochs=2),
    fine_tune_p=replace(PAPER.fine_tune_p, epochs=1),
    fine_tune_m=replace(PAPER.fine_tune_m, epochs=2),
    recipes=replace(
        PAPER.recipes,
        lstm_width=8,
        rows=16,
        pair_rows=16,
        roberta_rows=40,
        validation_rows=8,
        held_out_rows=16,
        seeds=2,
        roberta_seeds=1,
        epochs=1,
        head_epochs=2,
    ),
    rlhf=replace(
        PAPER.rlhf,
        demonstrations=16,
        pairs=16,
        ppo=replace(PAPER.rlhf.ppo, epochs=2),
        rollouts=8,
        new_tokens=12,
        measured_samples=12,
        seeds=2,
    ),
)


@pytest.fixture(scope="module")
def hub(example, tmp_path_factory):
    """The folder that stands in for each of the Hub's models, until this file's tests end."""
    folders = save_stand_ins(tmp_path_factory.mktemp("hub"), [*example.source["text"], *example.target["text"]])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snapshot, "_from_hub", lambda model: folders[model.partition("@")[0]])
        yield folders


@pytest.fixture(scope="module")
def run(hub, example, tmp_path_factory):
    """A finished run, in the precision that a recent GPU is given."""
    folder = tmp_path_factory.mktemp("paper")
    corpus = replace(example, target=example.target.iloc[:60])
    run = Run(SHRUNK, corpus, Hardware("cpu", "bfloat16"), Store(folder / "out"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFT140_CACHE", str(folder / "cache"))
        patch.setitem(PROFILES, "paper", SHRUNK)  # the claims look the profile up by its name
        patch.setattr(surface, "_PARTNERS", len(run.p))  # a size that is not in the profile
        patch.setattr("shift140.flows.test.permutations_for", lambda alpha: 99)
        # Four new processes would each import torch. The smoke profile in test_package.py starts real ones.
        patch.setattr(cost, "ProcessPoolExecutor", lambda *_, **__: ThreadPoolExecutor(1))
        wanted = select(SHRUNK)
        assert fetch_models(run, wanted) == {}
        for job in plan(SHRUNK, wanted):
            run_job(replace(run), job)  # each has a kernel of its own
        patch.setattr("shift140.study.runs.reproduce.execute", lambda *_: "was not done")
        assert reproduce(run, wanted, "example") == []
        yield run


def test_the_paper_profile_is_the_studys_protocol():
    assert PAPER.probe == Schedule(learning_rate=1e-2, epochs=10, batch_size=1, decay=False)
    assert PAPER.fine_tune_p == PAPER.fine_tune_m == Schedule(learning_rate=1e-5, epochs=10, batch_size=1, decay=False)
    assert (PAPER.pool_size, PAPER.scored_size, PAPER.exact_probes) == (None, None, True)
    assert (PAPER.p_size, PAPER.m_size, PAPER.bias_sizes) == (20_000, 300, (200, 160))
    assert [design.seeds(PAPER) for design in STUDY] == [10, 10, 10, 50, 50, 50, 20, 10, 10, 10]
    titles = ["BERT", "RoBERTa", "GPT-2", "Falcon 1B", "Falcon 7B", "Llama-2 7B"]
    assert [PANELS[name].title for name in PAPER.panels] == titles


def test_the_llama_is_stored_as_the_real_one_is(hub):
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub[LLAMA])
    assert (tokenizer("ok")["input_ids"][0], tokenizer.pad_token) == (tokenizer.bos_token_id, None)
    assert len(list(hub[LLAMA].glob("model-*.safetensors"))) > 1
    assert transformers.AutoConfig.from_pretrained(hub[LLAMA]).dtype == torch.float16


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("float16", 0.02), ("bfloat16", 0.15)])
@pytest.mark.parametrize("name", PAPER.panels[-3:])
@torch.no_grad()
def test_a_large_panels_padded_batch_gives_transformers_last_token(hub, name, precision, tolerance):
    texts = ["ok", "The tram was late again, and then it began to rain on all of us", "ends in a space ", "café £5 公"]
    panel, masks = PANELS[name], []
    encoder = Encoder(snapshot.find_model(panel.model), Readout(panel.pooling), Hardware("cpu", precision))
    encoder.network.body.register_forward_pre_hook(
        lambda body, _, given: masks.append(given["attention_mask"]), with_kwargs=True
    )
    vectors = encoder.embed(texts)
    assert [(len(mask), bool(mask.all())) for mask in masks] == [(len(texts), False)]

    tokenizer = transformers.AutoTokenizer.from_pretrained(hub[panel.model])
    plain = transformers.AutoModelForCausalLM.from_pretrained(hub[panel.model], dtype=torch.float32)
    outputs = [plain(tokenizer(text, return_tensors="pt")["input_ids"], output_hidden_states=True) for text in texts]
    np.testing.assert_allclose(vectors, [output.hidden_states[-1][0, -1] for output in outputs], atol=tolerance)


def test_every_job_is_done_and_leaves_no_checkpoint(run):
    wanted = select(run.profile)
    assert list(wanted) == list(select(PAPER))
    assert {name: [result["seed"] for result in run.store.load(name)] for name in wanted} == wanted
    assert all(job.is_done(run) for job in plan(run.profile, wanted))
    assert json.loads((run.store.folder / "run.json").read_bytes())["revisions"].keys() == STAND_INS.keys() - {
        TINY_BERT
    }
    assert not list(run.store.folder.rglob("*.safetensors"))
    assert not [path for path in run.store.folder.glob("*/seed-*.json") if b"NaN" in path.read_bytes()]


def test_every_claim_is_judged(run):
    claims = pd.read_csv(run.store.folder / "claims.csv")
    assert len(claims) == 8
    assert not claims.stack().str.contains(r"not run|\bnan\b", case=False).any()
    assert NOT_TESTABLE not in claims["verdict"].tolist()


def test_each_panel_places_every_tweet(run):
    panels = Results(run.store.folder).panels()
    assert list(panels) == [PANELS[name].title for name in PAPER.panels]
    for panel in panels.values():
        for tweets in (pd.DataFrame(each["tweets"]) for each in (panel, panel["collapsed"])):
            assert tweets["set"].value_counts().to_dict() == {"P": run.profile.panel_size, "M": len(run.m)}
            assert (tweets[["x", "y"]].std() > 0).all()


def test_both_methods_are_timed_at_both_batch_sizes(run):
    timed = [
        (each["method"], each["batch_size"]) for each in run.store.load("cost")[0]["epochs"] if each["seconds"] > 0
    ]
    assert timed == [("LP", 1), ("FT", 1), ("LP", 32), ("FT", 32)]


def test_the_ten_experiments_share_their_rows_and_bodies(run):
    summary = pd.read_csv(run.store.folder / "summary.csv", index_col="experiment")
    assert summary["seeds"].to_dict() == {design.name: 2 for design in STUDY} | {"ft_lp": 3}
    assert [result["parent_seed"] for result in run.store.load("ft_lp")] == [0, 1, 0]

    def rows(experiment, part):
        return run.store.load(experiment)[1]["parts"][part]["rows"]

    assert rows("lp_m", "test") == rows("ft_m", "test") == rows("ft_lp", "test")
    assert rows("lp_p", "train") == rows("ft_p", "train")
    assert not {*rows("ft_bias", "train")["P"], *rows("ft_bias", "test")["P"]} & set(rows("ft_p", "train")["P"])


@pytest.mark.parametrize("name", ["lp_m", "bias"])
def test_each_audit_changes_its_one_choice(run, name):
    plain, mean, by_query = (run.store.load(name + end)[0]["parts"] for end in ("", "_mean", "_query"))
    assert mean["test"]["rows"] == plain["test"]["rows"]
    assert mean["test"]["loss"] != plain["test"]["loss"]
    query = run.m.set_index("row")["query"]
    for parts, overlaps in [(plain, True), (by_query, False)]:
        train, test = (set(query[parts[part]["rows"]["M"]]) for part in ("train", "test"))
        assert bool(train & test) == overlaps


def test_the_one_rule_is_scored_on_the_probes_rows(run):
    rule, probe = run.store.load("one_rule")[0]["fits"][0], run.store.load("bias")[0]
    assert rule["parts"]["test"]["rows"] == probe["parts"]["test"]["rows"]


def test_the_table_of_recipes_is_the_mean_of_their_answers(run):
    table = pd.read_csv(run.store.folder / "recipes.csv", index_col="recipe")
    assert table["seeds"].to_dict() == {name: each.seeds for name, each in recipes(run.profile.recipes).items()}
    for name, row in table.iterrows():
        for column, part in [("p_accuracy", "held_out"), ("m_accuracy", "test")]:
            scored = [(fit["parts"][part], fit["epoch"] - 1) for fit in run.store.load(name)]
            right = [np.equal([*each["labels"]], [*each["predictions"][epoch]]) for each, epoch in scored]
            assert row[column] == pytest.approx(100 * np.mean(right), abs=0.01)
    costs = [
        run.store.load(f"frozen_{name}_linear")[0]["operations"] for name in ("embeddings", "second_to_last", "last")
    ]
    assert costs == [0, costs[2] * 4 / 5, costs[2]]


def test_the_table_of_ppo_is_the_mean_of_the_stored_samples(run):
    table = pd.read_csv(run.store.folder / "rlhf.csv")
    assert table.columns.tolist()[:5] == ["kl_penalty", "step", "reward", "judge", "shift_auc"]
    assert table["step"].tolist() == [0, 2, 0, 2]
    for name, penalty in PENALTIES.items():
        first, last = table[table["kl_penalty"] == penalty].itertuples()
        ends = [result["steps"][-1] for result in run.store.load(name)]
        for column in ("reward", "judge", "kl"):
            assert getattr(last, column) == pytest.approx(np.mean([np.mean(end[column]) for end in ends]), abs=1e-4)
        assert last.shift_auc == pytest.approx(np.mean([end["shift"]["auc"] for end in ends]), abs=1e-4)
        assert (first.kl, last.seeds) == (0, 2)


@pytest.mark.parametrize("name", ["frozen_sum_all_lstm", "gpt_auxiliary", "rlhf_strong"])
def test_a_result_is_the_same_alone_as_in_its_family(run, tmp_path, name):
    alone = replace(run, store=Store(tmp_path / "alone"))
    (job,) = plan(run.profile, select(run.profile, [name], [1]))
    run_job(alone, job)
    key = "steps" if name in PENALTIES else "parts"
    assert alone.store.load(name)[0][key] == run.store.load(name)[1][key]
