"""In a real browser, the page shows hostile text as text, loads nothing, and fits a phone."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from shift140 import check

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


def test_the_page_and_its_notebook_frame(browser, example, tmp_path):
    result = check([*example.source["text"][:100], *HOSTILE], [*example.target["text"][:100], *HOSTILE])
    result.save(tmp_path / "report.html")
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{result._repr_html_()}', encoding="utf-8")

    for name, width in [("report.html", 1280), ("report.html", 360), ("notebook.html", 800)]:
        page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request, seen=requests: seen.append(request.url))
        page.goto((tmp_path / name).as_uri())
        frame = page.frames[-1]
        assert frame.locator("h1").inner_text().startswith("Shift")
        assert {text[:240] for text in HOSTILE} <= {text[:240] for text in frame.locator("q").all_inner_texts()}
        assert [frame.locator(tag).count() for tag in ("script", "style", "img")] == [0, 1, 1]
        assert frame.evaluate("document.images[0].naturalWidth") > 0
        assert frame.evaluate("document.documentElement.scrollWidth") <= width
        assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / name).as_uri()]
