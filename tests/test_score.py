import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gcdbench

SCORE = "score p.csv --dataset vectors.npz --format json"


@pytest.fixture
def rows(vectors):
    split = gcdbench.split(vectors)
    clusters = (split.targets[~split.labelled_mask] + (np.arange(90) % 7 == 0)) % 6
    return list(zip(split.unlabelled.tolist(), clusters.tolist(), strict=True))


def write(tmp_path, rows, header="index,cluster\n", line="{},{}\n", encoding="utf-8"):
    (tmp_path / "p.csv").write_bytes(
        (header + "".join(line.format(*row) for row in rows)).encode(encoding)
    )


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"header": "\ufeffIndex;CLUSTER\r\n", "line": "{};{}\r\n;\r\n\r\n"},
        {"header": "My predictions\n\n cluster , index \n", "line": ' "{1}" , {0} \n'},
        {"header": "sep=;\n;index;cluster;note\n", "line": "x;{},0;{},0\n"},
        {"header": "index\tcluster\n", "line": "{:.18e}\t{:.18e}\n"},
        {"line": "{},group {}\n"},
        {"line": "{},9999999999999999999999{}\n"},
    ],
)
def test_saved_shuffled_and_renamed_predictions_score_as_clean_ones(cli, tmp_path, rows, form):
    write(tmp_path, rows[::-1], **form)
    metrics = json.loads(cli(SCORE).out)
    assert [metrics[key] for key in ("all", "old", "new")] == pytest.approx(
        [7700 / 90, 2500 / 30, 5200 / 60]
    )


@pytest.mark.parametrize(
    "ids", [["NA", "None", "007", "7", "null", "nan"], ["007", "7", "07", "1", "2", "3"]]
)
def test_ids_such_as_na_and_007_are_clusters_of_their_own(cli, tmp_path, rows, ids):
    write(
        tmp_path,
        [(index, ids[cluster]) for index, cluster in rows],
    )
    assert json.loads(cli(SCORE).out)["all"] == pytest.approx(7700 / 90)


@pytest.mark.parametrize(
    ("change", "form", "cause"),
    [
        (lambda rows: rows[3:], {}, "3 missing (such as index"),
        (
            lambda rows: [*rows, (500, 1)],
            {},
            "1 extra (such as index 500, which is not in the split)",
        ),
        (lambda rows: [(index, 0) for index in range(120)], {}, "30 extra"),
        (lambda rows: [*rows, rows[-1]], {}, "1 repeated indices, such as 119"),
        (lambda rows: [("1.5", 0), *rows], {}, "line 2: the index '1.5'"),
        (lambda rows: [(rows[0][0], ""), *rows[1:]], {}, "has no cluster"),
        (list, {"line": "{},1.2345{}E+18\n"}, "a spreadsheet has rounded"),
        (lambda rows: [(rows[0][0], "nan"), *rows[1:]], {}, "looks like a missing value"),
        (lambda rows: [(rows[0][0], "#DIV/0!"), *rows[1:]], {}, "looks like a missing value"),
        (lambda rows: [(rows[0][0], "NA"), *rows[1:]], {}, "looks like a missing value"),
        (lambda rows: [(rows[0][0], "<NA>"), *rows[1:]], {}, "looks like a missing value"),
        (lambda rows: [*rows[:-1], (119, '"5')], {}, "line 91: a quote"),
        (list, {"header": "index,cluster,size\n", "line": '{},{},"\n'}, "line 2: a quote"),
        (list, {"header": ""}, "needs a header row"),
        (list, {"header": "index,cluster,cluster\n"}, "two columns"),
        (list, {"line": "{},{},5\n"}, "more cells than headings"),
        (list, {"encoding": "utf-16"}, "not UTF-8"),
    ],
)
def test_faulty_predictions_are_refused_with_the_cause(cli, tmp_path, rows, change, form, cause):
    write(tmp_path, change(rows), **form)
    outcome = cli(SCORE)
    assert (outcome.status, outcome.out) == (1, "")
    assert cause in outcome.err


def test_a_named_score_joins_the_table_and_is_never_overwritten(cli, tmp_path, rows):
    write(tmp_path, rows)
    assert cli(f"{SCORE} --name", "../their method").status == 0
    write(tmp_path, [(index, 0) for index, _ in rows])
    assert "already has another score" in cli(f"{SCORE} --name", "../their method").err
    cli(f"{SCORE} --seed 1 --name", "../their method")
    [row] = json.loads(cli("table --format json").out)
    assert (row["method"], row["kind"], row["seeds"]) == ("../their method", "external", 2)
    assert "(external)" in cli("table").out


def test_full_width_digits_are_digits(cli, tmp_path, rows):
    write(tmp_path, [(rows[0][0], chr(0xFF10 + rows[0][1])), *rows[1:]])
    assert (
        json.loads(cli(SCORE).out)["nmi"]
        == gcdbench.score(dict(rows), gcdbench.split("vectors.npz")).nmi
    )


def test_the_api_scores_a_mapping(vectors, rows):
    assert gcdbench.score(dict(rows), gcdbench.split(vectors)).standard.all == pytest.approx(
        7700 / 90
    )


def test_light_commands_never_import_torch(tmp_path, rows):
    write(tmp_path, rows)
    [result] = gcdbench.run("kmeans", "vectors.npz")
    commands = [
        f"export {result.run.path(Path('results'))} -o exported.csv",
        f"{SCORE} --name x",
        "--help",
        "list methods",
        "list datasets",
        "list backbones",
        "table",
        "cache",
    ]
    program = (
        "import sys; from gcdbench.cli import app\n"
        f"for words in {commands}: assert not app(words.split(), standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_the_list_of_commands_cuts_no_summary_short(cli):
    listed = cli("--help").out.partition("Commands:")[2]
    assert "rerun" in listed
    assert "..." not in listed
