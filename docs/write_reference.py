"""Writes reference.md from the signatures and docstrings of the public names."""

import ast
import inspect
import textwrap
from pathlib import Path

import gcdbench
from gcdbench import plugin
from gcdbench.running.model import Model
from gcdbench.running.request import Request
from gcdbench.running.rerun import Rerun

PAGE = Path(__file__).with_name("reference.md")
HEAD = """# Reference

`python docs/write_reference.py` makes this page from the docstrings. [Terms](terms.md) defines the
words, and [Add a method](add-a-method.md) shows the parts at work. In shapes, N is the number of
images, B that of a batch, K that of classes, and D the width of a feature.
"""
VALUES = {
    "CENTRE": "The `Augment` of the evaluation view: a centre crop, never flipped.",
    "CROP_AND_FLIP": "The usual `Augment`: a random crop, flipped half the time.",
    "Share": "The type of a setting from 0 to 1.",
}


def signature(node, prefix=""):
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    is_value = any("property" in ast.unparse(each) for each in node.decorator_list)
    gives = ast.unparse(node.returns).strip("'")
    return f"{prefix}{node.name}{f': {gives}' if is_value else f'({arguments}) -> {gives}'}"


def members(node, prefix=""):
    """A list of the public functions that have a docstring."""
    return "".join(
        f"\n- `{signature(each, prefix)}`<br>\n{textwrap.indent(ast.get_docstring(each), '  ')}"
        for each in node.body
        if isinstance(each, ast.FunctionDef) and each.name[0] != "_" and ast.get_docstring(each)
    )


def constructor(node):
    for each in node.body:
        if isinstance(each, ast.FunctionDef) and each.name == "__init__":
            return ast.unparse(each.args).removeprefix("self, ")
    fields = [ast.unparse(each) for each in node.body if isinstance(each, ast.AnnAssign)]
    return ", ".join(field for field in fields if field[0] != "_")


def entry(name, value):
    if name in VALUES:
        return f"### {name}\n\n{VALUES[name]}\n"
    tree = ast.parse(inspect.getsource(value))
    node = tree if inspect.ismodule(value) else tree.body[0]
    assert ast.get_docstring(node), f"{name} has no docstring"
    parts = [f"### {name}", ast.get_docstring(node)]
    if isinstance(node, ast.FunctionDef):
        parts.insert(1, f"`{signature(node)}`")
    else:
        is_given = name in (
            "Encoder",
            "Method",
            "Model",
            "Rerun",
            "Task",
            "TextTower",
            "TrainedMethod",
        )
        if isinstance(node, ast.ClassDef) and not is_given and constructor(node):
            parts.insert(1, f"`{name}({constructor(node)})`")
        if listed := members(node, f"{name}." if node is tree else ""):
            parts.append(f"It has:\n{listed}" if node is not tree else listed.lstrip())
    return "\n\n".join(parts) + "\n"


def run_options():
    rows = (f"| `{name}` | {field.description} |\n" for name, field in Request.model_fields.items())
    return "### The keywords of run\n\n| Keyword | Meaning |\n|---|---|\n" + "".join(rows)


def reference():
    api = {name: getattr(gcdbench, name) for name in gcdbench.__all__} | {
        "Model": Model,
        "Rerun": Rerun,
    }
    return "\n".join(
        [
            HEAD,
            "## The Python API\n\n`import gcdbench` gives these.\n",
            *(entry(name, api[name]) for name in sorted(api, key=str.lower)),
            run_options(),
            "## The plugin API\n\nA method imports these from `gcdbench.plugin`.\n",
            *(entry(n, getattr(plugin, n)) for n in sorted(plugin.__all__, key=str.lower)),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
