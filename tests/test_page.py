"""In a real browser, the page shows hostile text as text, loads nothing, fits a phone, and works by keyboard."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from shift140 import audit, check

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
HOSTILE = [
    '</q></li><script>document.title = "ran"</script>',
    """<img src="missing.png" onerror="document.title = 'ran'">""",
    "<style>body { display: none }</style> {{ 7 * 7 }} $x^2$ &lt;",
    "W" * 500,
]
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def result(example):
    texts = example.source["text"].sample(frac=1, random_state=0).tolist()
    sides = [*texts[:120], *HOSTILE[:1]], [*texts[120:180], *map(str.upper, texts[180:240]), *HOSTILE]
    first, second = ([f"a_class_whose_name_is_very_long_indeed_{len(text) % 2}" for text in side] for side in sides)
    return check(*sides, labels=first, current_labels=second)


@pytest.fixture(params=[("report.html", 1280), ("report.html", 360), ("notebook.html", 800)], ids=str)
def frame(request, browser, result, tmp_path):
    """The open page. When the test ends, it must have loaded nothing, raised nothing and stayed within its width."""
    name, width = request.param
    requests, errors = [], []
    result.save(tmp_path / "report.html")
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{result._repr_html_()}', encoding="utf-8")
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((tmp_path / name).as_uri())
    yield page.frames[-1]
    assert page.frames[-1].evaluate("document.documentElement.scrollWidth") <= width
    assert (requests, errors) == ([(tmp_path / name).as_uri()], [])


def test_the_first_screen_has_the_summary_and_the_first_change(frame, result):
    assert frame.locator("header > *").all_inner_texts() == result.to_dict()["summary"]
    expect(frame.locator(".changes h3").first).to_have_text("texts in capitals")
    expect(frame.locator(".changes h3").first).to_be_in_viewport(ratio=1)


def test_hostile_text_stays_text(frame):
    assert f"reference row 121: {HOSTILE[0]}" in frame.locator("td").all_inner_texts()
    for text in HOSTILE:
        frame.locator("circle", has_text=text[:200]).first.hover(force=True)
        expect(frame.locator("#picked")).to_contain_text(text[:200])
    assert [frame.locator(tag).count() for tag in ("script", "style", "img")] == [1, 1, 0]
    assert frame.title() == "shift140: shift"


def test_the_keyboard_lights_up_a_change_and_reads_its_points(frame, result):
    keyboard = frame.page.keyboard
    button = frame.locator("button").first
    caption = frame.locator("#picked")
    keyboard.press("Tab")
    expect(button).to_be_focused()
    keyboard.press("Enter")
    expect(button).to_have_attribute("aria-pressed", "true")
    change = result.to_dict()["changes"][0]
    assert frame.locator(".member.current").count() == round(change["current"] * result.to_dict()["current"]["used"])
    read = set()
    for _ in range(3):
        keyboard.press("ArrowRight")
        read.add(caption.inner_text().partition(": ")[2])
    assert [text.isupper() for text in read] == [True] * 3
    expect(caption).to_be_in_viewport()
    keyboard.press("Escape")
    expect(button).to_be_focused()
    expect(frame.locator(".member")).to_have_count(0)


@pytest.mark.parametrize("width", [1280, 360])
def test_an_audits_page_keeps_text_as_text_and_leads_to_its_sections(browser, tmp_path, width):
    audit({HOSTILE[1]: HOSTILE, "test": HOSTILE[:3]}).save(tmp_path / "audit.html")
    page = browser.new_page(viewport={"width": width, "height": 500})
    page.goto((tmp_path / "audit.html").as_uri())
    page.locator("header a").first.click()
    expect(page.locator("#leakage")).to_be_in_viewport()
    assert f"test, row 1: {HOSTILE[0]}" in page.locator("td").all_inner_texts()
    assert (page.locator("script, img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, width)
