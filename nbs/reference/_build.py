"""Writes the pages in this folder from the docstrings, the command line and `_pages.md`. Run `make reference`."""

import inspect
import io
import re
import tempfile
import textwrap
from contextlib import chdir, redirect_stdout
from functools import cached_property
from pathlib import Path

import typer

import shift140
from shift140.cli import app

FOLDER = Path(__file__).resolve().parent
NOTICE = "<!-- Written by `make reference`. Edit the docstrings or _pages.md, and not this file. -->"
ENTRY = re.compile(r"^- `(\w+)`: (.*(?:\n  .*)*)\n?", re.M)  # "- `name`: meaning", which may run on over indented lines
CODE = re.compile(r"^```python\n(.*?)^```\n", re.M | re.S)


def one_line(text):
    return " ".join(text.split())


def split_entries(text):
    """A text's paragraphs, and the meaning of each name that it lists."""
    meanings = {name: one_line(meaning) for name, meaning in ENTRY.findall(text)}
    return [one_line(each) for each in ENTRY.sub("", text).split("\n\n") if each.strip()], meanings


def run_examples(text):
    """The text with each code block's output after it, and the variables that the blocks leave."""
    variables = {}

    def run(block):
        with redirect_stdout(io.StringIO()) as printed:
            exec(block[1], variables)
        return f"{block[0]}\n```{{.text .output}}\n{printed.getvalue()}```\n" if printed.getvalue() else block[0]

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return CODE.sub(run, text), variables


def type_name(annotation):
    """An annotation as one would write it, on any version of Python."""
    name = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    name = re.sub(r"\b(?:[a-z_][\w]*\.)+", "", name).replace("'", '"')
    name = re.sub(r"^Optional\[(.*)\]$", r"\1 | None", name)
    name = re.sub(r"^Union\[(\w+), (.*)\]$", r"\1 | \2", name)
    name = re.sub(r"^(?:ndarray|NDArray)\[.*?(float\d+)?\]*$", lambda array: f"NDArray[{array[1] or 'Any'}]", name)
    return name.replace("None | str | Path", "str | Path | None")


def literal(value):
    return repr(value).replace("'", '"')


def parameters_of(function):
    """All but `**options`, whose keywords the signature also names."""
    return [each for each in inspect.signature(function).parameters.values() if each.kind is not each.VAR_KEYWORD]


def call(name, function):
    """A signature without its types."""
    words = []
    for each in parameters_of(function):
        if each.kind is each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(each.name if each.default is each.empty else f"{each.name}={literal(each.default)}")
    return f"{name}({', '.join(words)})"


def definition(term, detail, meaning):
    if not meaning:
        raise ValueError(f"Nothing says what {term} means; add it to the docstring, or to _pages.md.")
    return f"**`{term}`** [{detail}]{{.detail}}\n:   {meaning}" if detail else f"**`{term}`**\n:   {meaning}"


def section(title, parts):
    return [f"## {title}", *parts] if parts else []


def table(heading, rows):
    return "\n".join([f"| {heading} | Summary |", "|---|---|", *(f"| {name} | {text} |" for name, text in rows)])


def describe_function(function):
    """A function's summary and parts. Its docstring ends with "Returns ...", "Raises ..." and a list."""
    (summary, *paragraphs), meanings = split_entries(inspect.getdoc(function))
    *about, returns, raises = paragraphs
    signature = textwrap.fill(
        call(f"shift140.{function.__name__}", function), 80, subsequent_indent="    ", break_on_hyphens=False
    )
    parameters = []
    for each in parameters_of(function):
        default = "" if each.default is each.empty else f", default `{literal(each.default)}`"
        parameters.append(definition(each.name, f"`{type_name(each.annotation)}`{default}", meanings.get(each.name)))
    returns = returns.removeprefix("Returns ")
    returned = type_name(inspect.signature(function).return_annotation)
    return summary, [
        f"```{{.python .signature}}\n{signature}\n```",
        *about,
        *section("Parameters", parameters),
        *section("Returns", [f"`{returned}`\n:   {returns[0].upper()}{returns[1:]}"]),
        *section("Raises", [re.sub(r"^Raises (`\w+`) if", r"\1\n:   If", raises)]),
    ]


def describe_result(result, notes):
    """The parts of a result's page. `notes` has the meanings of the attributes that have no docstring."""
    classes = type(result).__mro__
    attributes, methods = [], []
    for name in (name for name in dir(result) if not name.startswith("_")):
        member = inspect.getattr_static(type(result), name, None)
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            kind = type_name(inspect.signature(getter).return_annotation)
            attributes.append(definition(name, f"`{kind}`", docstring(classes, name) or notes.get(name)))
        elif not inspect.isroutine(member):
            annotations = (inspect.get_annotations(each).get(name) for each in classes)
            kind = next(filter(None, annotations), None)
            attributes.append(definition(name, kind and f"`{type_name(kind)}`", notes.get(name)))
        elif member.__module__.startswith("shift140"):  # and not scikit-learn, whose methods vary with its version
            kind = type_name(inspect.signature(member).return_annotation)
            meaning = docstring(classes, name) or notes.get(name)
            methods.append(definition(call(name, getattr(result, name)), f"returns `{kind}`", meaning))
    return section("Attributes", attributes) + section("Methods", methods)


def docstring(classes, name):
    """That of a method or a property, from the nearest class that gives it one."""
    found = (vars(each)[name].__doc__ for each in classes if name in vars(each))
    return one_line(next(filter(None, found), ""))


def describe_command(name, command):
    """A command's part of the page, with its usage and each of its arguments and flags."""
    usage, entries = ["shift140", name], []
    for each in command.params:
        is_argument = each.param_type_name == "argument"
        if is_argument:
            term = each.name.upper() + ("..." if each.nargs == -1 else "")
        else:
            term = ", ".join(each.opts) + ("" if each.is_flag else f" {each.metavar or 'VALUE'}")
        details = []
        if each.required:
            usage.append(term)
        elif is_argument:
            usage.append(f"[{term}]")
        if each.default is not None and each.default is not False:
            details.append(f"default `{each.default}`")
        if each.multiple:
            details.append("may be repeated")
        meaning = re.sub(r"(?<!`)--[\w-]+", r"`\g<0>`", each.help or command.help)  # or Pandoc would print a dash
        entries.append(definition(term, ", ".join(details), meaning))
    return section(name, [command.help, f"```{{.sh .signature}}\n{' '.join(usage)} [OPTIONS]\n```", *entries])


def page(name, title, summary, parts, names):
    """A page's text, in which the name of each other page links to it."""
    text = "\n\n".join(part.strip() for part in parts)
    for other in set(names) - {name}:
        text = re.sub(rf"(?<![\[*])`{other}`", f"[`{other}`]({other}.qmd)", text)
    return f"---\ntitle: {title}\ndescription: |\n  {summary}\nbody-classes: reference\n---\n\n{NOTICE}\n\n{text}\n"


def pages():
    """The text of every page, by its file's name. This runs the examples."""
    source = (FOLDER / "_pages.md").read_text(encoding="utf-8")
    sources = dict(re.findall(r"^# (\w+)\n(.*?)(?=^# \w+\n|\Z)", source, re.M | re.S))
    data, index, command_line = (sources.pop(name) for name in ("data", "index", "commands"))
    written, functions, results = {}, [], []
    for name in [*shift140.__all__, *(name for name in sources if name not in shift140.__all__)]:
        notes, heading, rest = sources[name].replace("{data}\n", data.strip() + "\n").partition("## Example")
        about, meanings = split_entries(notes)
        examples, variables = run_examples(heading + rest)
        public = getattr(shift140, name, None)
        if inspect.isfunction(public):
            summary, parts = describe_function(public)
        elif public:
            summary, parts = one_line(public.__doc__), []
        else:
            result = next(each for each in variables.values() if type(each).__name__ == name)
            summary, parts = about.pop(0), describe_result(result, meanings)
        (functions if public else results).append((f"`{name}`", summary))
        title = f"shift140.{name}" if public else name
        written[name] = page(name, title, summary, [*about, *parts, examples], sources)

    commands = typer.main.get_command(app).commands
    parts = [part for name, command in commands.items() for part in describe_command(name, command)]
    written["commands"] = page("commands", "The command line", "Every command and flag", [command_line, *parts], [])
    rows = [(f"[`shift140 {name}`](commands.qmd#{name})", command.help) for name, command in commands.items()]
    index = index.format(
        functions=table("Name", functions), results=table("Result", results), commands=table("Command", rows)
    )
    written["index"] = page("index", "Reference", "Every public function, result and command", [index], sources)
    return {f"{name}.qmd": text for name, text in written.items()}


if __name__ == "__main__":
    written = pages()
    for path in FOLDER.glob("*.qmd"):
        path.unlink()
    for name, text in written.items():
        (FOLDER / name).write_text(text, encoding="utf-8")
