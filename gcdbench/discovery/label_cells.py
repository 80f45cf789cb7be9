"""The classes that one cell of a table names: as text, as JSON, or as a list of keywords."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from gcdbench.data.label_marks import is_missing_mark

Branch = tuple[str, ...]  # A class below its parents, as in Animals, Fox.


def classes_by_cell(cells: Iterable[str], *, keywords: bool) -> dict[str, list[str]]:
    """A class is called by its last part, unless another class ends in the same one."""
    found = {cell: classes_in(cell, keywords=keywords) for cell in set(cells)}
    ends = Counter(branch[-1] for branch in {b for branches in found.values() for b in branches})
    return {
        cell: [branch[-1] if ends[branch[-1]] == 1 else "/".join(branch) for branch in branches]
        for cell, branches in found.items()
    }


def classes_in(cell: str, *, keywords: bool = False) -> list[Branch]:
    if (value := _parsed(cell)) is not None:
        branches = list(_chosen(value))
    elif keywords and not is_missing_mark(cell):
        branches = [
            tuple(filter(None, map(str.strip, re.split(r"[|/]", keyword))))
            for keyword in re.split(r"[,;]", cell)
        ]
    else:
        branches = [(cell,)]
    parents = {branch[:end] for branch in branches for end in range(len(branch))}
    return [branch for branch in dict.fromkeys(branches) if any(branch) and branch not in parents]


def _parsed(cell: str) -> object:
    """None for text that only looks like a list, such as `[unsure]`."""
    if cell.startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):  # pandas writes lists as Python does.
            try:
                return parse(cell)
            except (ValueError, SyntaxError, TypeError, RecursionError):
                continue
    return None


def _chosen(value: object) -> Iterator[Branch]:
    if isinstance(value, dict):
        if isinstance(branches := value.get("taxonomy"), list):
            yield from (tuple(map(str, b)) if isinstance(b, list) else (str(b),) for b in branches)
        elif answers := [v for k, v in value.items() if str(k).endswith(("choices", "labels"))]:
            yield from _chosen(answers)  # Label Studio's, beside a box's coordinates.
        else:
            for key, item in value.items():  # A ticked box has its class as the key.
                yield from _chosen(key if item is True else item)
    elif isinstance(value, list | set | tuple):
        for item in value:
            yield from _chosen(item)
    elif value is not None and value is not False:
        yield (str(value).strip(),)
