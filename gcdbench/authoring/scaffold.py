"""Writing a new method file that already runs."""

import re
from pathlib import Path
from string import Template

from gcdbench.authoring.registry import EVERY_METHOD, Registry, module_stem
from gcdbench.errors import GcdbenchError


def write_method(name: str, folder: Path) -> Path:
    if not re.fullmatch(r"[a-z][a-z0-9_+-]*", name) or name == EVERY_METHOD:
        raise GcdbenchError(
            f"'{name}' cannot name a method. Start with a lower-case letter, go on with those, "
            f"digits, '-', '_' or '+', and avoid '{EVERY_METHOD}'."
        )
    path = folder / f"{module_stem(name)}.py"
    if path.exists():
        raise GcdbenchError(f"{path} already exists. Choose another name.")
    if name in Registry().names:
        raise GcdbenchError(f"There is already a method called {name}. Choose another name.")
    camel = module_stem(name).title().replace("_", "")
    template = Template(Path(__file__).with_name("template.py.txt").read_text("utf-8"))
    if re.search(rf"\b({camel}|{camel}Settings)\b", template.template) or camel in (
        "True",
        "False",
    ):
        camel = f"My{camel}"  # It would hide a name that the file uses.
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(template.substitute(name=name, camel=camel), "utf-8")
    return path
