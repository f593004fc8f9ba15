"""The package keeps its shape: the order of imports, a sentence for each warning, and an example on each page."""

import ast
import json
import re
import runpy
import sys
from graphlib import TopologicalSorter
from importlib import import_module, metadata
from importlib.util import resolve_name
from pathlib import Path
from string import Formatter

import pytest

from shift140.render.wording import SENTENCES

ROOT = Path(__file__).parents[1]
# "api" is the package's own `__init__`.
ORDER = [
    "support",
    "inputs",
    "encode",
    "train",
    "detect",
    "explain",
    "advice",
    "results",
    "render",
    "flows",
    "monitoring",
    "api",
    "study",
    "cli",
]
PATHS = [path for path in (ROOT / "shift140").rglob("*.py") if path.name != "_modidx.py" and path.stat().st_size]
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in PATHS}
NOTEBOOKS = {
    str(path.relative_to(ROOT)): json.loads(path.read_bytes())["cells"] for path in (ROOT / "nbs").rglob("*.ipynb")
}


def nodes(module, kind):
    return [node for node in ast.walk(ast.parse(MODULES[module].read_bytes())) if isinstance(node, kind)]


def imports(module):
    """The modules that one imports, inside functions too."""
    package = ".".join(MODULES[module].parent.relative_to(ROOT).parts)
    found = {alias.name for node in nodes(module, ast.Import) for alias in node.names}
    for node in nodes(module, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        found |= {name if (name := f"{base}.{alias.name}") in MODULES else base for alias in node.names}
    return found


def folder(module):
    return [*module.split("."), "api"][1]


def test_each_folder_imports_only_from_those_before_it():
    graph = {module: imports(module) & MODULES.keys() for module in MODULES}
    assert set(map(folder, graph)) == set(ORDER)
    upwards = [
        (module, other)
        for module in graph
        for other in graph[module]
        if ORDER.index(folder(other)) > ORDER.index(folder(module))
    ]
    assert upwards == []
    TopologicalSorter(graph).prepare()  # raises on a cycle


def test_the_test_and_its_explanations_never_import_torch():
    reached = {module for module in MODULES if folder(module) in ("detect", "explain")}
    while more := {other for module in reached & MODULES.keys() for other in imports(module)} - reached:
        reached |= more
    assert "numpy" in reached
    assert not {"torch", "transformers", "onnxruntime"} & {name.partition(".")[0] for name in reached}


def test_every_library_that_is_imported_is_declared():
    def plain(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    declared, providers = {"shift140", *map(plain, metadata.requires("shift140"))}, metadata.packages_distributions()
    imported = {name.partition(".")[0] for module in MODULES for name in imports(module)} - sys.stdlib_module_names
    assert [name for name in imported if declared.isdisjoint(map(plain, providers.get(name, [name])))] == []


def test_every_warning_has_a_sentence_and_its_figures():
    calls = [call for module in MODULES for call in nodes(module, ast.Call) if getattr(call.func, "id", "") == "Note"]
    raised = {
        (code.value, frozenset(keyword.arg for keyword in call.keywords))
        for call in calls
        for code in ast.walk(call.args[0])
        if isinstance(code, ast.Constant)
    }
    counted = ("copies", "near copies", "shared groups", "sampling", "every row")
    raised |= {(reason, frozenset(["rows"])) for reason in counted}
    figures = {code: [name for _, name, _, _ in Formatter().parse(text) if name] for code, text in SENTENCES.items()}
    assert raised == {(code, frozenset(name.partition("[")[0] for name in names)) for code, names in figures.items()}


@pytest.mark.parametrize("name", [name for name, cells in NOTEBOOKS.items() if "default_exp" in json.dumps(cells)])
def test_a_library_notebook_shows_its_code_in_use(name):
    code = {"".join(cell["source"]): cell["outputs"] for cell in NOTEBOOKS[name] if cell["cell_type"] == "code"}
    assert any(outputs and "#| hide" not in source for source, outputs in code.items())
    assert max(source.count("\n") for source in code) < 100


def test_the_readme_has_the_stored_figures(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert runpy.run_path("benchmarks/readme.py")["written"]() == (ROOT / "README.md").read_text(encoding="utf-8")


def test_every_link_between_notebooks_leads_to_one():
    pages = {
        name: "".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
        for name, cells in NOTEBOOKS.items()
    }
    pages |= {name: (ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "CONTRIBUTING.md")}
    del pages["nbs/_readme.ipynb"]  # its links are the README's
    links = [(name, link) for name, text in pages.items() for link in re.findall(r"\]\(([\w./]+\.(?:ipynb|png))", text)]
    assert len(links) > 100
    assert [(name, link) for name, link in links if not (ROOT / name).parent.joinpath(link).exists()] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda path: path.name)
def test_what_a_benchmark_imports_from_the_package_exists(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("shift140"):
            module = import_module(node.module)
            for alias in node.names:
                assert hasattr(module, alias.name) or f"{node.module}.{alias.name}" in MODULES, alias.name
