"""The reference names all that is public, is current, and links to pages that exist."""

import inspect
import json
import re
import runpy
from pathlib import Path

import pytest
import typer

import shift140
from shift140.cli import app

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "nbs" / "reference"
PAGES = {path.stem: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.qmd")}
FUNCTIONS = [name for name in shift140.__all__ if name != "InputError"]


def without_figures(page):
    """Other processors round otherwise, so the numbers that an example prints may differ."""
    return re.sub(r"\.output}\n.*?```", lambda output: re.sub(r"\d+(\.\d+)?", "0", output[0]), page, flags=re.S)


def test_the_pages_are_current():
    """This runs every example. It also fails on an attribute of a result that nothing describes."""
    fresh = runpy.run_path(FOLDER / "_build.py")["pages"]()
    assert sorted(fresh) == sorted(f"{name}.qmd" for name in PAGES), "Run `make reference`."
    for name, page in PAGES.items():
        assert without_figures(page) == without_figures(fresh[f"{name}.qmd"]), "Run `make reference`."


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_every_parameter_on_its_page_and_in_its_help(name):
    function = getattr(shift140, name)
    parameters = [each for each in inspect.signature(function).parameters if each != "options"]
    assert re.findall(r"^\*\*`(\w+)`", PAGES[name], re.M) == parameters
    assert sorted(re.findall(r"^- `(\w+)`:", function.__doc__, re.M)) == sorted(parameters)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "embed"])
def test_a_result_has_a_page(name):
    assert inspect.signature(getattr(shift140, name)).return_annotation in PAGES


@pytest.mark.parametrize("function", [shift140.audit, shift140.monitor])
def test_the_signature_has_every_option_that_is_taken(function):
    with pytest.raises(shift140.InputError, match="has no option 'colour'") as refusal:
        function([], colour="red")
    taken = str(refusal.value).partition("it takes ")[2].removesuffix(".").split(", ")
    assert set(taken) <= inspect.signature(function).parameters.keys()


def test_every_flag_is_under_its_command():
    sections = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", PAGES["commands"], re.M | re.S))
    for name, command in typer.main.get_command(app).commands.items():
        flags = [each.opts[0] for each in command.params if each.opts[0].startswith("--")]
        assert re.findall(r"^\*\*`(--[\w-]+)", sections[name], re.M) == flags


def test_the_index_and_the_sidebar_lead_to_every_page():
    sidebar = (ROOT / "_quarto.yml").read_text(encoding="utf-8")
    assert set(shift140.__all__) <= PAGES.keys()
    assert set(re.findall(r"\((\w+)\.qmd", PAGES["index"])) == PAGES.keys() - {"index"}
    assert set(re.findall(r"reference/(\w+)\.qmd", sidebar)) == PAGES.keys()


def test_the_sidebar_has_every_notebook():
    patterns = re.findall(r"[\w/]+(?:\.ipynb|/\*)", (ROOT / "_quarto.yml").read_text(encoding="utf-8"))
    listed = {path for pattern in patterns for path in (ROOT / "nbs").glob(pattern)}
    notebooks = {path for path in (ROOT / "nbs").rglob("[!_]*.ipynb") if ".ipynb_checkpoints" not in path.parts}
    assert notebooks - listed == set()


def anchors(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        text = "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)}


def test_every_link_leads_to_a_page_and_a_heading():
    links = {link for page in PAGES.values() for link in re.findall(r"\]\(([\w./]+)(?:#([\w-]+))?\)", page)}
    assert len(links) > 30
    assert [path for path, _ in links if not (FOLDER / path).exists()] == []
    assert [(path, anchor) for path, anchor in links if anchor and anchor not in anchors(FOLDER / path)] == []
