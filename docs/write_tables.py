"""Fills the manual's tables of scores from results/. Run it as `python docs/write_tables.py`.

A page marks each table with `<!-- table NAME -->`, and tables.toml says what it holds.
"""

import csv
import json
import re
import tomllib
from functools import cache
from pathlib import Path

import gcdbench

DOCS = Path(__file__).resolve().parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
TABLES = tomllib.loads((DOCS / "tables.toml").read_text("utf-8"))
BACKBONE_NAMES = {"dino": "DINO ViT-B/16", "clip": "CLIP ViT-B/16"}
USUAL = {"kind": "measured", "k": "true", "changed": "", "split_changed": "", "scored": "U"}


@cache
def leaderboard(metric):
    results = gcdbench.load_results(DOCS.parent / "results")
    return json.loads(results.table("json", metric=metric))


@cache
def papers():
    with (DOCS.parent / "gcdbench/report/published.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def the_one(records, wanted):
    found = [each for each in records if wanted.items() <= each.items()]
    assert len(found) == 1, f"{len(found)} records fit {wanted}"
    return found[0]


def cell(show="all", metric="standard", quoted=(), **wanted):
    ours = the_one(leaderboard(metric), USUAL | wanted)
    if show == "backbone":
        return f"{BACKBONE_NAMES[ours['backbone']]}, {ours['resolution']} px"
    if show == "run":
        seeds = f"{ours['seeds']} seed{'s' * (ours['seeds'] > 1)}"
        return f"`{ours['dataset']}`, `{ours['preset']}`, {ours['resolution']} px, {seeds}"
    if show in ("published", "gap", "source"):
        alike = {key: ours[key] for key in ("method", "dataset", "protocol", "backbone")}
        theirs = the_one(papers(), alike | dict(quoted))
        gap = f"{round(ours['all'], 1) - float(theirs['all']):+.1f}"
        return {"published": theirs["all"], "gap": gap, "source": theirs["source"]}[show]
    spread = ours[f"{show}_std"]
    return f"{ours[show]:.1f}" + ("" if spread is None else f" \N{PLUS-MINUS SIGN} {spread:.1f}")


def table(corner, rows, columns, where):
    is_text = [each.get("show") in ("backbone", "run", "source") for each in columns.values()]
    lines = [[corner, *columns], [":--", *(":--" if text else "--:" for text in is_text)]]
    for name, row in rows.items():
        lines.append([name, *(cell(**where | row | column) for column in columns.values())])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def filled(page):
    return re.sub(
        r"(<!-- table (\S+) -->\n)(?:\|.*\n)*",
        lambda found: found[1] + table(**TABLES[found[2]]),
        page.read_text("utf-8"),
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
