"""Whatever would stop a check raises one alarm that ends in a recovery, the usual raises none, and no row is lost."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import UNUSUAL, reviews, sentences

from shift140 import monitor

pytestmark = pytest.mark.usefixtures("here", "hashed")
REFERENCE = sentences(200, 0)


def by_day(days, column="text"):
    sent = np.repeat(pd.date_range("2024-03-04", periods=len(days)), [len(day) for day in days])
    return pd.DataFrame({column: [row for day in days for row in day], "sent": sent})


def spans(result):
    return [(alarm["kind"], alarm["window"], alarm["ended"]) for alarm in result.alarms]


@pytest.fixture
def clock(monkeypatch):
    def set_to(time):
        for module in ("flow", "intake"):
            monkeypatch.setattr(f"shift140.monitoring.{module}.now", lambda: pd.Timestamp(time).value // 1000)

    return set_to


@pytest.mark.parametrize(
    ("kind", "day", "sentence"),
    [
        ("repeat", lambda _: ["Error: upstream timeout"] * 40, 'copies of "Error: upstream timeout" went from'),
        ("repeat", lambda _: [f"Error: the upstream request timed out at step {n}" for n in range(40)], "copies of"),
        ("blank", lambda _: [" "] * 40, "blank rows went from 0% to 100%"),
        ("volume", lambda seed: sentences(400, seed), "400 rows came, where about 40 are usual"),
    ],
)
def test_an_incident_is_one_alarm_and_then_a_recovery(kind, day, sentence):
    rows = by_day([day(seed) if seed in (7, 8) else sentences(40, seed) for seed in range(1, 10)])
    options = {"time_column": "sent", "state": "state", "max_rows": 60}
    runs = [monitor(rows[rows["sent"] <= f"2024-03-{last}"], REFERENCE, **options) for last in (10, 11, 12, 12)]
    assert spans(runs[-1]) == [(kind, 6, 8)]
    assert [run.alarmed for run in runs] == [True, False, False, False]
    assert [run.to_dict()["new_recoveries"] for run in runs] == [[], [], [0], []]
    assert sentence in runs[0].problems["alarm"]
    assert {window["status"] for window in runs[-1].windows} == {"tested"}


def test_a_log_that_stops_alarms_by_the_clock_and_once(clock):
    rows = by_day([sentences(40, seed) * (seed not in (7, 8)) for seed in range(1, 10)])
    options = {"reference": REFERENCE, "time_column": "sent", "state": "state"}
    alarmed = []
    for day in ("10", "11", "12"):
        clock(f"2024-03-{day} 00:10")
        alarmed.append(monitor(rows[:240], **options).alarmed)
    clock("2024-04-12 00:10")
    assert spans(monitor(rows[:240], **options)) == [("volume", 6, None)]
    clock("2024-03-13 00:10")
    last = monitor(rows, **options)
    assert ([*alarmed, last.alarmed], spans(last)) == ([False, True, False, False], [("volume", 6, 7)])
    assert spans(monitor(rows, REFERENCE, "sent")) == spans(last)


def test_a_feed_that_always_lags_is_not_missed_twice(clock):
    rows = by_day([sentences(40, seed) for seed in range(1, 10)])
    alarmed = []
    for day in (7, 8, 9):
        clock(f"2024-03-{day + 6} 00:10")
        alarmed.append(monitor(rows[: 40 * day], REFERENCE, "sent", state="state").alarmed)
    assert alarmed == [True, False, False]


def test_a_piece_that_is_all_blank_is_a_window_like_any_other():
    rows = by_day([[" "] * 40 if seed == 3 else sentences(40, seed) for seed in range(1, 5)])
    runs = [monitor(day, REFERENCE, "sent", state="state") for _, day in rows.groupby("sent")]
    assert ([run.alarmed for run in runs], spans(runs[-1])) == ([False, False, True, False], [("blank", 2, 3)])


def test_a_worse_turn_is_a_new_alarm_and_a_steady_share_of_blanks_is_none():
    days = [[" "] * blank + sentences(100 - blank, seed) for seed, blank in enumerate([15, 15, 15, 45, 100, 45, 15], 1)]
    found = spans(monitor(by_day(days), REFERENCE, "sent"))
    assert [each for each in found if each[0] == "blank"] == [("blank", 3, 6), ("blank", 4, 6)]


def test_a_burst_like_those_of_the_reference_is_no_flood():
    days = [sentences(8, seed) + sentences(1, 10 + seed) * 10 * (seed == 2) for seed in (1, 2, 3)]
    assert spans(monitor(by_day(days), REFERENCE + sentences(12, 9) * 10, "sent")) == []


def test_a_second_incident_is_found_as_the_first_one_eases():
    rng = np.random.default_rng(0)
    moves = np.repeat([[0, 0], [3, 0], [1.2, 1.5]], 200, axis=0)
    result = monitor(rng.normal(size=(600, 6)) + np.pad(moves, ((0, 0), (0, 4))), rng.normal(size=(300, 6)), every=200)
    assert spans(result) == [("shift", 1, None), ("shift", 2, None)]


def test_a_file_of_the_past_may_end_in_the_middle_of_a_window():
    assert spans(monitor(by_day([sentences(2 if n == 7 else 60, n) for n in range(1, 8)]), REFERENCE, "sent")) == []


def test_a_fall_in_accuracy_and_a_new_class_raise_alarms_with_the_gravest_first():
    rows = reviews(200, 2)
    rows.loc[100:149, "label"] = rows["label"][100:150].map({"good": "bad", "bad": "good"})
    rows.loc[150:160, "label"] = "spam"
    result = monitor(rows, reviews(300, 1), every=50, label_column="label")
    assert spans(result) == [("harm", 2, None), ("new-class", 3, None)]
    assert ["accuracy went from" in result.to_dict()["summary"][1], '"spam"' in result.to_dict()["summary"][2]] == [
        True
    ] * 2


def test_a_weekend_is_news_once_and_an_incident_on_one_is_news_again():
    rng = np.random.default_rng(0)
    days = [rng.normal(size=(60, 6)) + np.eye(6)[0] * 2 * (day % 7 >= 5) for day in range(21)]
    days[19] += np.eye(6)[1] * 2
    result = monitor(by_day(days, "vector"), rng.normal(size=(200, 6)), "sent")
    assert [alarm["window"] for alarm in result.alarms] == [5, 19]
    assert [window["verdict"] for window in result.windows[12:14]] == ["cycle", "cycle"]


def test_a_stream_that_always_wanders_alarms_only_beyond_its_wandering():
    rng = np.random.default_rng(0)
    days = [rng.normal(size=(100, 30)) + rng.normal(0, 0.13, 30) + (day == 28) for day in range(30)]
    result = monitor(np.vstack(days), rng.normal(size=(300, 30)), every=100)
    assert [alarm["window"] for alarm in result.alarms if alarm["window"] >= 10] == [28]
    assert sum(window["verdict"] == "ordinary" for window in result.windows) >= 5


def test_a_start_that_held_an_incident_is_pointed_out():
    result = monitor(sentences(200, 1, UNUSUAL)[:120] + sentences(280, 2), every=100)
    assert "If that was the incident, give --reference" in repr(result).replace("\n", " ")


@pytest.mark.parametrize("day", [sentences(60, 9, UNUSUAL), ["Error: upstream timeout"] * 60, [" "] * 60])
def test_an_incident_within_the_start_is_pointed_out_at_once(day):
    usual = [sentences(60, seed) for seed in range(1, 5)]
    odd, plain = (monitor(by_day(days), time_column="sent") for days in ([usual[0], day, *usual[1:]], usual))
    assert "may hold an incident, in the window from 2024-03-05" in " ".join(odd.to_dict()["summary"])
    assert plain.to_dict()["reference"]["odd_window"] is None


def test_a_lasting_change_is_no_cycle_when_a_second_one_ends_a_week_later():
    rng = np.random.default_rng(0)
    moves = [[day >= 3 and not 7 <= day < 10, 3 * (7 <= day < 10)] for day in range(16)]
    days = [rng.normal(size=(100, 6)) + np.pad(move, (0, 4)) for move in moves]
    days[7:10] = [day + 0.5 * np.eye(6)[0] for day in days[7:10]]
    result = monitor(by_day(days, "vector"), rng.normal(size=(300, 6)), "sent")
    assert spans(result) == [("shift", 3, None), ("shift", 7, 10)]


def test_one_fast_clock_makes_no_row_late(clock):
    rows = pd.DataFrame({"text": sentences(60, 1), "sent": pd.date_range("2024-03-04", periods=60, freq="15s")})
    rows.loc[19, "sent"] += pd.Timedelta(minutes=55)
    for stop in (20, 60):
        clock(rows["sent"][stop - 2])
        result = monitor(rows[:stop], REFERENCE, "sent", every="5min", state="state")
    assert [window["rows"] for window in result.windows] == [20, 20, 20]


@pytest.mark.parametrize("size", [80, 15])
def test_the_hour_that_comes_twice_loses_no_row(size):
    moments = pd.date_range("2024-10-26 23:00", periods=80, freq="3min", tz="UTC").tz_convert("Europe/Berlin")
    rows = pd.DataFrame({"text": sentences(80, 1), "sent": moments.tz_localize(None)})
    for start in range(0, 80, size):
        options = {"every": "30min", "timezone": "Europe/Berlin", "state": "state"}
        result = monitor(rows[start : start + size], REFERENCE, "sent", **options)
    assert [window["rows"] for window in result.windows] == [10] * 8


LOGS = {
    "log.jsonl": ("", lambda text: json.dumps({"sent": "2024-03-04", "text": text}, ensure_ascii=False)),
    "quoted.csv": ("sent,text\n", '2024-03-04,"{}"'.format),
    "bare.csv": ("sent,text\n", "1709510400,{}".format),
    "time-last.csv": ("text,sent\n", "{},2024-03-04 10:15:30".format),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_line_that_is_cut_anywhere_counts_once(name):
    header, write = LOGS[name]
    lines = [write(text).encode() for text in [*(f"{each} née" for each in sentences(19, 1)), "ça va"]]
    whole = header.encode() + b"\n".join(lines)
    for cut in range(1, len(lines[-1]), 2):
        counts = []
        for content in (whole[:-cut], whole, whole + b"\n"):
            Path(name).write_bytes(content)
            result = monitor(name, time_column="sent", every="1d", state=f"state-{cut}").to_dict()
            counts.append(result["rows"]["new"])
            assert result["rows"]["new"] + result["rows"]["seen"] == sum(result["rows"].values())
        assert counts in ([19, 1, 0], [20, 0, 0]), cut


def test_a_whole_last_line_is_taken_and_half_a_text_of_many_lines_waits():
    start = "".join(["sent,text,label\n", *(f"2024-03-04,{text},positive\n" for text in sentences(20, 1))])
    for name, end, n_new in [
        ("whole", "2024-03-04,Fine,neutral", 21),
        ("half", '2024-03-04,"Dear\nall\nof\nyou\nthere', 20),
    ]:
        Path("log.csv").write_text(start + end)
        assert monitor("log.csv", time_column="sent", state=name).to_dict()["rows"]["new"] == n_new


def test_an_abbreviation_is_that_of_the_named_zone():
    rows = pd.DataFrame({"text": sentences(20, 1), "sent": "Mon Mar 04 15:00:00 CST 2024"})
    starts = [
        monitor(rows, REFERENCE, "sent", "1h", timezone=zone).windows[0]["start"] for zone in ("Asia/Shanghai", "UTC")
    ]
    assert starts == ["2024-03-04T15:00:00+08:00", "2024-03-04T21:00:00+00:00"]


def test_the_default_window_suits_the_rate_and_is_kept():
    sent = pd.date_range("2024-03-04", periods=600, freq="30s")
    rows = pd.DataFrame({"vector": [*np.random.default_rng(0).normal(size=(600, 3))], "sent": sent})
    runs = [monitor(each, time_column="sent", state="state") for each in (rows, rows[-3:])]
    assert [run.to_dict()["settings"]["every"] for run in runs] == ["3600 seconds"] * 2
