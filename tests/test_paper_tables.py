import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from gcdbench.errors import GcdbenchError
from test_report import AWKWARD, store, table, variant

SIX = ["scars", "cub", "aircraft", "cifar10", "imagenet100", "cifar100"]


def on(dataset, scores, method="a", **changes):
    return variant(scores, method, data={"dataset": dataset}, **changes)


def tuned(scores, method="a", defaults=None, changes=None, **changed):
    """Results of a method with these settings changed."""
    settings = (defaults or {"lr": 0.1, "memory": True, "text": True}) | changed
    results = variant(scores, method, settings=settings, **changes or {})
    return [result.model_copy(update={"changed": changed}) for result in results]


def cells(text, *headings):
    """The rows of a Markdown table, under these headings."""
    rows = [[c.strip() for c in r[1:-1].split("|")] for r in re.findall(r"^\|.*", text, re.M)]
    return [[row[rows[0].index(heading)] for heading in headings] for row in rows[2:]]


@pytest.fixture
def switches():
    return [
        tuned([64]),
        tuned([63], memory=False),
        tuned([62], text=False),
        tuned([61], memory=False, text=False),
        tuned([60], lr=0.5),
    ]


def test_rows_have_the_users_names_order_and_highlight(cli):
    store(tuned([70], lr=0.05), tuned([60]), variant([65], "b"), variant([99], "left out"))
    rows = ("--row", "a as Base", "--row", "a lr=0.05 as Ours as a=b", "--row", "b")
    text = cli("table --format markdown", *rows, "--highlight", "Ours as a=b").out
    assert cells(text, "Method", "ALL") == [
        ["Base", "60.0"],
        ["**Ours as a=b**", "**70.0**"],
        ["b", "*65.0*"],
    ]
    assert "→ Ours as a=b" in cli("table", *rows, "--highlight", "a lr=0.05").out
    latex = cli("table --format latex --highlight b", *rows).out
    assert (latex.count(r"\rowcolor["), r"\rowcolor[gray]{0.9}\textbf{b} &" in latex) == (1, True)


def test_chosen_data_sets_stand_in_one_table_in_their_order():
    runs = [on(name, [50]) for name in SIX]
    assert re.findall(r"(\w+) ALL", table(*runs, datasets=SIX)) == SIX
    latex = table(*runs, format="latex", datasets=["cub as Birds", *SIX[2:]], compact=True)
    assert re.findall(r"\\multicolumn\{3\}\{c\}\{(.*?)\}", latex) == (
        ["Birds", "FGVC-Aircraft", "CIFAR-10", "ImageNet-100", "CIFAR-100"]
    )


def test_a_mean_needs_every_data_set_and_its_spread_the_same_seeds():
    text = table(
        *(on("cub", [50, 54]), on("scars", [60, 60]), on("aircraft", [1])),
        *(on("cub", [40, 42], "b"), on("scars", [45], "b"), on("cub", [99], "c")),
        datasets=["cub", "scars"],
        mean=True,
    )
    assert dict(cells(text, "Method", "Mean ALL")) == (
        {"a": "**56.0** ± 1.4", "b": "43.0", "c": "\N{EN DASH}"}
    )


def test_a_table_that_lacks_a_chosen_data_set_has_no_mean():
    runs = on("cub", [50]), on("scars", [60], preset="fast")
    text = table(*runs, datasets=["cub", "scars"], presets=["paper"], mean=True)
    assert cells(text, "Stanford Cars ALL", "Mean ALL") == [["\N{EN DASH}"] * 2]


def test_a_narrow_terminal_keeps_the_mean_of_all_data_sets():
    text = table(*(on(name, [10 * n]) for n, name in enumerate(SIX)), format="rich", mean=True)
    assert max(map(len, text.splitlines())) <= 80
    assert "25.0" in text.partition("Mean")[2]


def test_published_rows_stand_under_a_data_set_that_was_not_run():
    rows = {"legogcd (quoted)": "LegoGCD", "a": "Ours"}
    text = table(variant([90]), datasets=["cifar100", "cub"], rows=rows, mean=True)
    assert cells(text, "Method", "CIFAR-100 ALL", "CUB-200-2011 ALL", "Mean ALL") == [
        ["LegoGCD (quoted)", "81.8", "63.8", "72.8"],
        ["Ours", "90.0", "\N{EN DASH}", "\N{EN DASH}"],
    ]
    assert "| 63.8 |" in table(variant([90]), datasets=["cub"], published=True)


def test_published_adds_the_figures_of_the_picked_methods():
    text = table(variant([79], "legogcd"), rows=["legogcd as Rerun"], published=True)
    assert cells(text, "Method") == [["Rerun"], ["legogcd (quoted)"]]


def test_renamed_rows_stay_marked_and_unranked():
    runs = variant([60], best_new=[(97, 80)]), variant([50], "b"), variant([98], "selex")
    rows = ["a (oracle) as A", "selex as B", "legogcd (quoted) as C", "c as D", "a as E", "b as F"]
    text = table(*runs, variant([99], "c", engine=0), rows=rows, mean=True, compact=True)
    assert cells(text, "Method", "Mean ALL") == [
        ["A (oracle)", "97.0"],
        ["B (earlier recipe)", "98.0"],
        ["C (quoted)", "81.8"],
        ["D (engine 0)", "99.0"],
        ["E", "**60.0**"],
        ["F", "50.0"],
    ]


@pytest.mark.parametrize(
    ("name", "twin", "scores"),
    [
        ("a", {"views": 4}, {"11.0", "22.0"}),
        ("a", {"method_source": "other"}, {"11.0", "22.0"}),
        ("a", {"settings": {"unseen": 1}}, {"11.0", "22.0"}),
        ("a", {"external": True}, {"11.0", "22.0"}),
        ("simgcd (quoted) [dino]", {"views": 4}, {"80.1", "79.8"}),
    ],
)
def test_a_name_for_several_rows_is_refused_with_choices_that_work(name, twin, scores):
    runs = variant([11]), variant([22], **twin)
    with pytest.raises(GcdbenchError, match="names several rows") as refusal:
        table(*runs, rows=[name])
    choices = str(refusal.value).split("\n  ")[1:]
    found = [cells(table(*runs, rows=[f"{choice} as X"]), "ALL") for choice in choices]
    assert sorted(found) == [[[score]] for score in sorted(scores)]


def test_rows_with_one_new_name_join_unless_they_would_share_a_cell():
    runs = tuned([50], lr=0.5), tuned([60], changes={"data": {"dataset": "cub"}}, lr=0.2)
    text = table(*runs, rows=["a lr=0.5 as Ours", "a lr=0.2 as Ours"], mean=True)
    assert cells(text, "Method", "Mean ALL") == [["Ours", "55.0"]]
    with pytest.raises(GcdbenchError, match="Two rows named 'Ours' have a figure for cifar100"):
        table(*runs, tuned([1]), rows=["a lr=0.5 as Ours", "a as Ours"])


def test_a_compact_table_says_below_what_its_columns_no_longer_do():
    runs = variant([60, 61, 62]), variant([50], "b")
    text = table(*runs, compact=True, caption="Main results.")
    assert (
        "### Main results.\n\n| Method | CIFAR-100 ALL | CIFAR-100 OLD | CIFAR-100 NEW |\n" in text
    )
    assert all(said in text for said in ("Backbone: DINO.", "1 to 3 seeds", "paper preset"))
    assert cells(table(*runs, no_spread=True), "ALL") == [["**61.0**"], ["50.0"]]


def test_each_of_several_tables_has_its_own_label_and_one_can_be_chosen():
    runs = variant([60]), variant([50], k="estimate")
    latex = table(*runs, format="latex", label="tab:main")
    assert re.findall(r"\\label\{(.*)\}", latex) == ["tab:main", "tab:main-2"]
    assert cells(table(*runs, board="estimated K"), "ALL") == [["50.0"]]


def test_an_ablation_has_ticks_for_switches_and_values_for_the_rest(switches):
    text = table(*switches, variant([99], "b"), ablation=True)
    assert cells(text, "Method", "lr", "memory", "text", "ALL") == [
        ["a", "0.1", "", "", "61.0"],
        ["a", "0.1", "✓", "", "62.0"],
        ["a", "0.1", "", "✓", "*63.0*"],
        ["a", "0.1", "✓", "✓", "**64.0**"],
        ["a", "0.5", "✓", "✓", "60.0"],
    ]
    assert table(*switches, format="rich", ablation=True).count("✓") == 6
    assert table(*switches, format="latex", ablation=True).count(r"\checkmark{}") == 6


def test_an_ablations_columns_can_be_named_and_a_baseline_added(switches):
    options = {"ablation": True, "compact": True, "columns": {"text": "Text"}}
    assert "| Text | memory | ALL |" in table(*switches[:4], **options)
    text = table(*switches, variant([9], "b"), methods=["a", "b"], **options)
    assert cells(text, "Method", "Text")[0] == ["b", "\N{EN DASH}"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--row", "a lr=0.6"], "The nearest are:\n  a lr=0.5"),
        (["--row", "a lr=0.5=Ours"], "--row 'ROW as NAME'"),
        (["--row", "a as Ours", "--highlight", "Our"], "The nearest are:\n  Ours"),
        (["--ablation", "--methods", "a lr=0.5"], "No setting varies"),
        (["--ablation", "--column", "txet"], "Did you mean 'text'"),
        (["--column", "text"], "needs --ablation"),
        (["--label", "a}b"], "A label holds only"),
        (["--mean", "--format", "csv"], "--mean is for rich, markdown, latex"),
        (["--board", "fast"], "standard protocol, paper preset, true K"),
        (["--published", "--dataset", "cubb"], "Unknown data set"),
    ],
    ids=str,
)
def test_bad_options_are_refused_with_the_way_out(cli, switches, arguments, message):
    store(*switches)
    outcome = cli("table", *arguments)
    assert (outcome.status, outcome.out, message in outcome.err) == (1, "", True), outcome.err


def test_two_copies_of_a_data_set_have_no_mean():
    with pytest.raises(GcdbenchError, match="different copies of cifar100"):
        table(variant([1]), variant([2], data={"dataset_fingerprint": "other"}), mean=True)


@pytest.mark.parametrize("text", AWKWARD[:-1])
def test_the_users_text_stays_text_in_markdown(switches, text):
    options = {"rows": {"a": text, "a text=False": None}, "columns": {"text": text}}
    page = table(*switches, ablation=True, caption=text, **options)
    tokens = MarkdownIt("commonmark").enable("table").parse(page)
    texts = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert texts.count([("text", text)]) == 3


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_booktabs_alone_and_fits_with_the_packages_it_names(switches):
    text = " ".join([*AWKWARD, "λ"])
    own = {"format": "latex", "caption": text, "rows": {"a": text}, "highlight": text}
    wide = table(*(on(name, [50, 51]) for name in SIX), **own, mean=True, label="tab:a_b")
    ticks = table(*switches, format="latex", ablation=True, compact=True, columns={"text": text})
    assert wide.startswith(r"% Needs \usepackage{booktabs,graphicx,colortbl}.")
    for packages, fits in (("booktabs", False), ("booktabs,graphicx,colortbl", True)):
        head = rf"\documentclass[twocolumn]{{article}}\usepackage{{{packages}}}\begin{{document}}"
        Path("t.tex").write_text(f"{head}\n{wide}{ticks}\\end{{document}}", "utf-8")
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t"]
        compiled = subprocess.run(command, capture_output=True)
        assert compiled.returncode == 0, compiled.stdout[-1500:]
        assert (b"Overfull" not in compiled.stdout) == fits


def test_tables_and_plots_do_not_load_torch(switches):
    store(*switches)
    script = (
        "import sys; from gcdbench.cli import app\n"
        "for words in 'table --ablation --mean --published', 'plot --x a.lr -o a.pdf':\n"
        "    app(words.split(), standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
    assert Path("a.pdf").exists()
