"""The README's picture: the top of the check's page for Sentiment140's two files. It needs Chromium on PATH."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer
from playwright.sync_api import sync_playwright

import shift140

PICTURE = Path(__file__).resolve().parents[1] / "nbs" / "images" / "check.png"
HIDDEN = ".rows, details, #picked, .changes > :nth-child(n + 4), .changes + p"  # quotes, later changes, small print


def main(archive: Annotated[Path, typer.Argument(help="Sentiment140's zip.")]) -> None:
    """Run the check, and photograph the top of its page, with three changes and none of the tweets that they quote."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        shutil.copy(archive, Path(folder, "sentiment140.zip"))
        with chdir(folder):
            shift140.check("sentiment140.zip:train", "sentiment140.zip:test").save("report.html")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1080, "height": 1000}, device_scale_factor=1.5)
        page.goto(Path(folder, "report.html").as_uri())
        page.add_style_tag(content=f"{HIDDEN} {{ display: none }}")
        bottom = page.locator("h2").nth(1).bounding_box()["y"]
        page.screenshot(path=PICTURE, clip={"x": 0, "y": 0, "width": 1080, "height": bottom - 16})


if __name__ == "__main__":
    typer.run(main)
