"""The monitor alarms once for each change, seldom otherwise, and alike however its rows arrive."""

import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import UNUSUAL, USUAL, sentences
from safetensors.numpy import load_file, save_file

from shift140 import InputError, monitor
from shift140.encode.encoder import Encoder

pytestmark = pytest.mark.usefixtures("here", "hashed")
REFERENCE, DAILY = sentences(200, 0), {"time_column": "sent", "every": "1d"}


def stream(quiet=3, changed=3, rows=40):
    """Days of usual texts, and then days on which every third is of a new topic."""
    texts = sentences((quiet + changed) * rows, 1)
    texts[quiet * rows :: 3] = sentences(len(texts[quiet * rows :: 3]), 2, UNUSUAL[:12])
    sent = pd.date_range("2024-03-01", periods=len(texts), freq=pd.Timedelta(days=1) / rows)
    return pd.DataFrame({"text": texts, "sent": sent})


def raised(result):
    return [(alarm["window"], alarm["since"]) for alarm in result.alarms]


def test_a_lasting_change_raises_one_alarm_that_explains_itself():
    rows = stream(changed=14)
    result = monitor(rows, REFERENCE, **DAILY)
    assert raised(result) == [(3, 3)]
    assert [window["status"] for window in result.windows[3:]] == ["tested"] * 14
    assert result.windows[3] | {"effect": None, "p_value": None} == {
        "start": "2024-03-04T00:00:00+00:00",
        "end": "2024-03-05T00:00:00+00:00",
        "rows": 40,
        "distinct": 40,
        "effect": None,
        "status": "tested",
        "p_value": None,
        "threshold": 0.002,
        "alarm": True,
        "accuracy": None,
        "blank": 0,
        "verdict": "alarm",
    }
    (alarm,) = result.alarms
    for example in alarm["changes"][0]["examples"]:
        assert example["text"] == rows["text"][example["row"] - 1]
        assert set(example["text"].split()) <= set(UNUSUAL)
    shares = alarm["trends"][0]["shares"]
    assert len(shares) == 17
    assert max(shares[:3]) < 0.1 < min(shares[3:])


def test_a_quiet_stream_is_told_in_two_sentences(call):
    np.save("stream.npy", np.random.default_rng(0).normal(size=(600, 4)))
    assert call("monitor", "stream.npy", "--every", 100)[1].splitlines() == [
        "No alarm in 4 windows.",
        "",
        "With no change, at least 200 windows pass on average before an alarm.",
    ]


def test_a_second_change_is_a_new_alarm_and_a_return_to_normal_is_none():
    vectors = np.random.default_rng(0).normal(size=(3000, 6))
    vectors[1000:1250, 0] += 1
    vectors[1250:2000, 1] += 1
    result = monitor(vectors[500:], vectors[:500], every=250)
    assert [(alarm["window"], alarm["ended"]) for alarm in result.alarms] == [(2, 6), (3, 6)]


def test_evidence_adds_up_over_windows_that_show_nothing_alone():
    vectors = np.random.default_rng(0).normal(size=(1600, 6))
    vectors[1100:] += 0.13
    result = monitor(vectors[1000:], vectors[:1000], every=20)
    ((window, since),) = raised(result)
    assert since < window - 2
    assert window >= 7


def test_with_no_change_the_first_alarm_is_no_sooner_than_promised():
    """Windows are uneven and thinned, a few rows are popular, and rows of one kind come in bursts."""

    def first_alarm(seed):
        rng, popular = np.random.default_rng(seed), 3 + np.random.default_rng(0).normal(size=(15, 3))
        days = []
        for size in [100, *rng.choice([10, 30, 150], 5)]:
            own, is_bursty = rng.normal(size=(size, 3)), rng.random(size) < 0.1
            own = (own - 3 * is_bursty[:, None]).repeat(np.where(is_bursty, 20, 1), axis=0)
            days.append(np.vstack([own, popular[rng.integers(15, size=size)]]))
        sent = np.repeat(pd.date_range("2024-01-01", periods=5), [*map(len, days[1:])])
        rows = pd.DataFrame({"vector": [*np.vstack(days[1:])], "sent": sent})
        return monitor(rows, days[0], **DAILY, false_alarm_every=25, max_rows=40).alarmed

    assert sum(map(first_alarm, range(60))) <= 12  # the promise is 6, and 13 or more has a chance of 0.6%


def test_min_effect_lets_a_small_change_pass_and_not_a_large_one():
    vectors = np.random.default_rng(0).normal(size=(2000, 4))
    vectors[500:] += 0.2
    vectors[1750:] += 2
    assert raised(monitor(vectors[500:], vectors[:500], every=250))[0][1] == 0
    assert raised(monitor(vectors[500:], vectors[:500], every=250, min_effect=0.75)) == [(5, 5)]


def test_a_burst_of_near_copies_is_no_change():
    rows = stream(changed=0)
    burst = [f"WIN a free prize now, just call our number and quote the code {code}" for code in range(1000, 1012)]
    assert (
        raised(monitor(pd.concat([rows, pd.DataFrame({"text": burst, "sent": rows["sent"][100]})]), REFERENCE, **DAILY))
        == []
    )


@pytest.mark.parametrize(
    "options",
    [
        DAILY | {"max_rows": 30},
        {"time_column": "sent", "every": 50, "no_text": True},
        {"every": 50, "reference": None},
    ],
    ids=["days", "timed rows with no text", "rows from their own start"],
)
def test_pieces_twice_over_and_a_growing_file_give_what_one_run_gives(options):
    rows, options = stream(quiet=6, changed=2), {"reference": REFERENCE} | options
    whole, cuts = monitor(rows, **options), [0, 73, 215, 320]
    assert len(whole.alarms) == 1
    pieces = [rows[start:stop] for start, stop in pairwise(cuts)]
    feeds = {"twice": [pieces[0], *pieces, pieces[1], rows], "growing": [rows[:stop] for stop in cuts[1:]]}
    for state, inputs in feeds.items():
        results = [monitor(each, state=state, **options) for each in inputs]
        assert (results[-1].windows, results[-1].alarms) == (whole.windows, whole.alarms)
        assert sum(result.alarmed for result in results) == 1


def test_the_order_of_the_file_does_not_matter():
    rows = stream(quiet=1, changed=1)
    assert monitor(rows[::-1], REFERENCE, **DAILY).windows == monitor(rows, REFERENCE, **DAILY).windows


def test_each_text_is_embedded_once_and_a_reference_need_not_come_again(monkeypatch):
    rows, seen, embed = stream(quiet=2, changed=1), [], Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda self, texts: seen.extend(texts) or embed(self, texts))
    monitor(rows[:60], REFERENCE, state="state", **DAILY)
    assert monitor(rows, state="state", **DAILY).alarmed
    assert sorted(text for text in seen if not text.startswith("query: ")) == sorted([*REFERENCE, *rows["text"]])


def test_no_text_keeps_every_word_out_of_the_state_and_the_reports_and_still_names_a_form():
    rows = stream(changed=0)
    rows.loc[80:, "text"] = rows["text"][80:].str.upper()
    result = monitor(rows, REFERENCE, state="state", no_text=True, **DAILY)
    assert result.alarms[0]["changes"][0]["name"] in (
        "texts in capitals",
        "texts with a word in capitals",
        "texts all in lower case",
        "texts that start with a small letter",
    )
    for name in ("a.html", "a.md", "a.json"):
        result.save(name)
    for path in [*Path().glob("a.*"), Path("state/state.safetensors")]:
        content = (
            path.read_bytes().lower().partition(b"base64,")[0]
            + path.read_bytes().lower().rpartition(b"<img")[2][-3000:]
        )
        assert [word for word in USUAL if word.encode() in content] == []


def test_late_rows_rows_with_no_time_and_a_stray_future_date_are_counted():
    rows = stream(quiet=2, changed=0)
    monitor(rows[5:], REFERENCE, state="state", **DAILY)
    more = pd.DataFrame({"text": ["no time", "far ahead", " "], "sent": [None, "2199-01-01", "2024-03-02"]})
    data = monitor(pd.concat([rows, more]), state="state", **DAILY).to_dict()
    assert data["rows"] == {"new": 0, "seen": 75, "late": 5, "no_time": 2, "blank": 1}
    assert [window["rows"] for window in data["windows"]] == [35, 40]
    assert len(data["warnings"]) == 3


def test_a_window_that_is_not_over_is_listed_and_not_tested(monkeypatch):
    monkeypatch.setattr("shift140.monitoring.flow.now", lambda: pd.Timestamp("2024-03-02 23:59").value // 1000)
    result = monitor(stream(quiet=1, changed=1), REFERENCE, **DAILY)
    assert ([window["status"] for window in result.windows], result.alarmed) == (["tested", "open"], False)


def test_a_window_that_comes_in_many_pieces_gets_one_early_chance_to_alarm():
    def raises(seed):
        rng, state = np.random.default_rng(seed), f"state-{seed}"
        rows, reference = (
            pd.DataFrame({"vector": [*rng.normal(size=(100, 3))], "sent": "2024-03-01"}),
            rng.normal(size=(60, 3)),
        )
        return [
            monitor(rows[:stop], reference, **DAILY, state=state, false_alarm_every=10).alarmed
            for stop in (8, 25, 50, 100)
        ]

    later = np.array([*map(raises, range(40))])[:, 1:]
    assert later.sum() <= 1  # at three more looks at 0.05 each, about five


def test_later_pieces_are_read_as_the_first_was_and_need_no_labels_again():
    rows = stream(quiet=3, changed=0).rename(columns={"text": "body"})
    monitor(rows[:40].set_index("sent"), REFERENCE, labels=["a", "b"] * 100, state="state", **DAILY)
    monitor(pd.DataFrame({"body": ["no time"], "sent": [None]}), state="state", **DAILY)
    stray = pd.DataFrame({"body": ["far ahead"], "sent": ["2199-01-01"]})
    assert monitor(stray, state="state", **DAILY).to_dict()["rows"]["new"] == 0
    result = monitor(rows[40:].assign(text=sentences(80, 3, UNUSUAL)), state="state", **DAILY)
    assert (len(result.windows), result.alarms) == (3, [])


def test_days_follow_the_clock_of_the_time_zone():
    sent = pd.date_range("2024-03-29 23:00", periods=71, freq="h", tz="UTC")
    result = monitor(
        pd.DataFrame({"text": sentences(71, 1), "sent": sent}), REFERENCE, timezone="Europe/Berlin", **DAILY
    )
    assert [window["rows"] for window in result.windows] == [24, 23, 24]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"every": "2d"}, "--every 1 days, and this run has 2 days"),
        ({"model": "fast"}, "--model unset, and this run has fast"),
        ({"seed": 1}, "--seed 0, and this run has 1"),
        ({"reference": REFERENCE[1:]}, "another reference"),
    ],
)
def test_a_state_refuses_what_would_read_as_a_shift_and_is_left_as_it_was(change, message):
    rows, options = stream(quiet=1, changed=0), DAILY | {"reference": REFERENCE, "state": "state"}
    monitor(rows, **options)
    before = Path("state/state.safetensors").read_bytes()
    with pytest.raises(InputError, match=message):
        monitor(rows, **options | change)
    assert Path("state/state.safetensors").read_bytes() == before
    assert monitor(rows, **options, false_alarm_every=500).windows[0]["threshold"] == 0.0008


def test_a_damaged_state_and_a_newer_one_are_named():
    monitor(vectors := np.random.default_rng(0).normal(size=(50, 3)), state="state")
    tensors = load_file(path := Path("state/state.safetensors"))
    save_file(
        {"json": np.frombuffer(tensors["json"].tobytes().replace(b'"format": 4', b'"format": 5'), np.uint8)}, path
    )
    with pytest.raises(InputError, match="newer shift140"):
        monitor(vectors, state="state")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="is damaged"):
        monitor(vectors, state="state")


def test_two_runs_at_once_raise_one_alarm_between_them():
    vectors = np.random.default_rng(0).normal(size=(600, 4))
    np.save("stream.npy", vectors + (np.arange(600) >= 400)[:, None])
    command = [
        Path(sys.executable).with_name("shift140"),
        "monitor",
        "stream.npy",
        "--state",
        "state",
        "--fail-on",
        "alarm",
    ]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert sorted(run.wait() for run in runs) == [0, 1]
    assert raised(monitor("stream.npy", state="state")) == [(2, 2)]


def test_a_run_that_is_killed_as_it_saves_loses_nothing():
    vectors = np.random.default_rng(0).normal(size=(600, 4)) + (np.arange(600) >= 400)[:, None]
    np.save("stream.npy", vectors[:300])
    monitor("stream.npy", every=100, state="state")
    np.save("stream.npy", vectors)
    die = "lambda *_: os.kill(os.getpid(), signal.SIGKILL)"
    program = f"import os, signal, shift140; os.replace = {die}; shift140.monitor('stream.npy', state='state')"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -9
    result = monitor("stream.npy", state="state")
    assert (raised(result), result.to_dict()["new_alarms"]) == ([(2, 2)], [0])


def test_an_alarm_that_could_not_be_reported_is_raised_by_the_next_run(call, monkeypatch):
    stream(quiet=1, changed=1).to_csv("log.csv", index=False)
    pd.DataFrame({"text": REFERENCE}).to_csv("normal.csv", index=False)
    Path("empty.csv").write_text("text,sent\n")
    options = ["--reference", "normal.csv", "--time-column", "sent", "--state", "state", "--fail-on", "alarm"]
    with monkeypatch.context() as broken:
        broken.setattr("shift140.render.results.write_text", lambda *_: 1 / 0)
        assert call("monitor", "log.csv", *options, "--out", "page.html")[0] == 3
    assert [call("monitor", name, *options)[0] for name in ("log.csv", "log.csv", "empty.csv")] == [1, 0, 0]
    assert len(json.loads(call("monitor", "log.csv", *options, "--json")[1])["alarms"]) == 1
    assert call("monitor", "normal.csv", "--fail-on", "alarm")[0] == 2


def test_each_window_has_an_accuracy_from_labels_or_from_probabilities():
    rng = np.random.default_rng(0)
    is_yes, gaps = rng.random(900) < 0.5, np.where(np.arange(900) < 700, 4, 0.5)
    vectors = rng.normal(size=(900, 4)) + np.outer((is_yes - 0.5) * gaps, [1, 0, 0, 0])
    rows = pd.DataFrame(
        {"vector": [*vectors], "label": np.where(is_yes, "yes", "no"), "yes": 1 / (1 + np.exp(-4 * vectors[:, 0]))}
    )
    for method, stream_rows, options in [
        ("measured", rows[500:], {"label_column": "label"}),
        ("label-free", rows[500:].drop(columns="label"), {"label_column": "label"}),
        ("label-free", rows[500:].drop(columns="label"), {"label_column": "label", "probability_column": "yes"}),
        ("confidence", rows[500:], {"probability_column": "yes"}),
    ]:
        before, after = (
            window["accuracy"] for window in monitor(stream_rows, rows[:500], every=200, **options).windows
        )
        assert before["method"] == after["method"] == method
        assert abs(before["estimate"] - 0.977) < 0.04
        assert after["estimate"] < 0.9


def test_the_page_is_small_however_many_windows_and_shows_text_as_text():
    rows = stream(quiet=1, changed=1)
    rows.loc[40::3, "text"] += " <script>alert(1)</script>"
    result = monitor(rows, REFERENCE, **DAILY)
    result._timeline.windows.extend(result._timeline.windows[:1] * 10_000)
    result.save("page.html")
    page = Path("page.html").read_text()
    assert len(page) < 300_000
    assert "<script" not in page
    assert "&lt;script&gt;" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": "1d"}, "give time_column"),
        ({"time_column": "text"}, "does not hold times|no text"),
        ({"time_column": "when"}, "when"),
        (DAILY | {"timezone": "Mars"}, "no time zone"),
        ({"false_alarm_every": 0}, "at least 1"),
        ({"alpha": 0.1}, "no option 'alpha'"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(InputError, match=message):
        monitor(stream(), **options)


def test_a_stream_of_too_few_texts_waits_and_gives_no_pass():
    result = monitor(sentences(2, 1), REFERENCE[:3], every=1)
    assert [window["status"] for window in result.windows] == ["waited", "waited"]
    assert result.outcome == "not examined"
