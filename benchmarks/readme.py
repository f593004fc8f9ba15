"""Writes the README's figures from the stored results of the benchmarks. `make report` runs it."""

import textwrap
from pathlib import Path

import pandas as pd

from shift140.study.report.results import benchmark

README, START, END = Path(__file__).parents[1] / "README.md", "<!-- figures -->\n", "\n<!-- /figures -->"


def _power(name: str) -> pd.Series:
    cases = (each for case, each in benchmark(name).items() if not case.startswith("No shift"))
    return pd.DataFrame([pd.Series(each["alarms"]) / each["trials"] for each in cases]).mean()


def _finding() -> str:
    fresh, peers = benchmark("carryover"), benchmark("carryover_peers")
    trials = sum(each["trials"] for each in fresh.values())
    ours, mmd = sum(each["alarms"]["shift140"] for each in fresh.values()) / trials, sum(peers["mmd"].values()) / trials
    return f"""**It finds small shifts.** How often a test finds a planted shift is called its power. On ten
        small shifts in public data, ours is {_power("power")["shift140"]:.2f}, against {_power("peers").max():.2f}
        for the best test in the drift libraries alibi-detect and Evidently.
        On {len(fresh)} shifts that it was not developed on, it is {ours:.2f},
        against {mmd:.2f} for alibi-detect's kernel test. With no shift, it alarms about 5% of the time."""


def _watching() -> str:
    streams = [each for name, each in benchmark("streams").items() if name.startswith("delay")]
    firsts = pd.concat(pd.DataFrame(each["alarms"], dtype=float) for each in streams)
    found = (firsts >= streams[0]["quiet"]).mean()
    return f"""**It finds slow changes in a stream.** At one false alarm in 200 windows, the monitor finds
        {found["shift140"]:.0%} of faint, lasting changes within fifteen windows, and alibi-detect's online test
        {found.drop("shift140").max():.0%}."""


def _pairing() -> str:
    power = pd.DataFrame([each["power"] for each in benchmark("pairs").values() if "power" in each]).mean()
    return f"""**It finds changes in a language model's answers.** With twenty prompts, on six pairs of versions, its
        power is {power["shift140"]:.2f}, against {power["Wilcoxon"]:.2f} for a test of the answers' length."""


def _speed() -> str:
    speed, (size, largest) = benchmark("speed"), benchmark("growth").popitem()
    rows, whole = int(size.split()[0]), largest["check of every row"]
    seconds = {name: each["seconds"] for name, each in speed["embedding"].items()}
    test, check = speed["ratios"]["test"], benchmark("commands")["large"]["check"]
    instructions = "AVX-512" if "avx512_f" in speed["machine"]["features"] else "AVX2"
    return f"""**It is quick.** On two CPU cores with {instructions} it embeds
        {seconds["sentence-transformers"] / seconds["int8"]:.1f} times as fast as sentence-transformers. It tests
        {test["baseline"] / test["shift140"]:.0f} times as fast as alibi-detect's kernel test. It finds and explains a
        shift in 4,000 texts {check["peers"] / check["cold"]:.1f} times as fast as the two find it. It tests all of
        {rows:,} rows in {whole["GB"]:.1f} GB of memory."""


def _advising() -> str:
    runs = benchmark("advice")
    sentiment = pd.DataFrame([each for name, each in runs.items() if name.startswith("sentiment/100/")])
    sentiment = sentiment[["saved", "plain"]].mean()
    few_shot = [run for name, run in benchmark("published").items() if name.startswith("intents/")]
    accuracy = pd.Series([score["accuracy"] for run in few_shot for score in run["tests"].values()]).mean()
    return f"""**Its model is better than a retrained one.** With 100 new labels, its quickest model gets
        {sentiment["saved"]:.1%} of unseen rows right over 42 pairs of sentiment sets, where retraining a linear model
        on the same labels gets {sentiment["plain"]:.1%}. From five or ten examples of each intent, its default
        model gets {accuracy:.1%} of Banking77 and CLINC150, where the best published figure that we know is 90.3%."""


def written() -> str:
    """The README, with its figures as they should be."""
    points = (" ".join(each().split()) for each in (_finding, _pairing, _watching, _speed, _advising))
    figures = (textwrap.fill(f"- {each}", 120, subsequent_indent="  ", break_on_hyphens=False) for each in points)
    before, _, rest = README.read_text(encoding="utf-8").partition(START)
    return before + START + "\n".join(figures) + END + rest.partition(END)[2]


if __name__ == "__main__":
    README.write_text(written(), encoding="utf-8")
