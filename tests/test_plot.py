from pathlib import Path

import pytest
from matplotlib.figure import Figure

from gcdbench import report
from gcdbench.errors import GcdbenchError
from test_paper_tables import tuned
from test_report import store, variant

CORPUS = {"name": "coco", "size": 9, "fingerprint": "f", "encoder_sha256": "e"}


@pytest.fixture
def drawn(monkeypatch):
    """Plots some results, and gives the figure's axes and the names in its legend."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: save(f, *a, **k) or figures.append(f))

    def call(variants, x="a.lr", **options):
        report.plot([result for each in variants for result in each], x, "plot.pdf", **options)
        legends = figures[-1].legends
        return figures[-1].axes[0], [t.get_text() for legend in legends for t in legend.texts]

    return call


def points(axes):
    return [[tuple(xy) for xy in line.lines[0].get_xydata()] for line in axes.containers]


def rates(**others):
    return [tuned([50], lr=0.01, **others), tuned([60], **others), tuned([40], lr=1.0, **others)]


def test_the_default_is_a_point_and_the_bars_are_the_deviation_over_seeds(drawn):
    axes, legend = drawn([tuned([50, 52, 54], lr=0.2), tuned([60]), variant([1], "b")])
    assert (points(axes), legend) == ([[(0.1, 60), (0.2, 52)]], [])
    bars = [bar.tolist() for bar in axes.containers[0].lines[2][0].get_segments() if len(bar)]
    assert bars == [[[0.2, 50], [0.2, 54]]]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("lr", "ALL accuracy (%)")


def test_the_file_is_one_column_wide_with_truetype_and_the_same_each_time(cli):
    store(*rates())
    for name in ("one.pdf", "two.pdf"):
        assert cli("plot --x a.lr --y all,new --xlabel $^_ -o", name).status == 0
    pdf = Path("one.pdf").read_bytes()
    assert pdf == Path("two.pdf").read_bytes()
    assert all(sign in pdf for sign in (b"/MediaBox [ 0 0 237.6 ", b"/FontFile2"))
    assert not any(sign in pdf for sign in (b"/Type3", b"/Subtype /Image"))


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([0.001, 0.01, 0.1], "log"),
        ([1, 2, 4, 8], "log"),
        ([0, 0.01, 0.1, 1], "symlog"),
        ([0.1, 0.3, 0.5, 0.7, 0.9], "linear"),
        ([-1, 1, 10, 100], "linear"),
    ],
    ids=str,
)
def test_the_axis_suits_the_values(drawn, values, scale):
    runs = [tuned([50], lr=value) for value in values]
    assert drawn(runs)[0].get_xscale() == scale
    assert drawn(runs, scale="linear")[0].get_xscale() == "linear"


@pytest.mark.parametrize(
    ("others", "names"),
    [
        ({"text": False}, ["text=False", "text=True"]),
        ({"changes": {"backbone": "clip"}}, ["CLIP", "DINO"]),
        ({"changes": {"preset": "fast"}}, ["fast preset", "paper preset"]),
        ({"changes": {"engine": 0, "k": 7}}, ["(engine 0), K = 7", "true K"]),
        ({"changes": {"precision": "bf16"}}, ["bf16", "fp32"]),
        ({"changes": {"defaults": 1}}, ["variant 1", "variant 2"]),
    ],
    ids=str,
)
def test_unlike_runs_make_lines_that_are_named_and_differ_in_grey(drawn, others, names):
    axes, legend = drawn(rates() + rates(**others))
    assert (legend, list(map(len, points(axes)))) == (names, [3, 3])
    first, second = (line.lines[0] for line in axes.containers)
    assert first.get_marker() != second.get_marker()
    assert first.get_linestyle() != second.get_linestyle()


def test_a_run_from_another_sweep_is_left_out_aloud(drawn, capsys):
    axes, _ = drawn([*rates(), tuned([99], text=False)])
    assert points(axes) == [[(0.01, 50), (0.1, 60), (1, 40)]]
    assert "Left out 1 of 2 lines" in capsys.readouterr().err


def test_a_switch_is_a_category_even_if_it_turns_the_captions_off(drawn):
    axes, _ = drawn([tuned([60], changes={"captions": CORPUS}), tuned([50], text=False)], "a.text")
    assert [label.get_text() for label in axes.get_xticklabels()] == ["False", "True"]
    assert points(axes) == [[(0, 50), (1, 60)]]


def test_the_splits_fraction_starts_from_the_protocols_own(drawn):
    fewer = {"changed": {"labelled_fraction": 0.1}, "split_fingerprint": "other"}
    runs = [variant([s], m, data=d) for m in "ab" for s, d in ((60, {}), (40, fewer))]
    axes, legend = drawn(runs, "labelled_fraction")
    assert (points(axes), legend) == ([[(0.1, 40), (0.5, 60)]] * 2, ["a", "b"])
    assert drawn(runs, "labelled_fraction", legend=["_A", "B"])[1] == ["_A", "B"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--x a.text", "a.text does not vary"),
        ("--x a.text", "These vary: a.lr."),
        ("--x known_classes", "--known-classes"),
        ("--x a.rl", "Choose from: lr, memory, text"),
        ("--x aa.lr", "Did you mean 'a'"),
        ("--x lr", "METHOD.KEY"),
        ("--x a.lr --y neww", "Did you mean 'new'"),
        ("--x a.lr --dataset cub", "Unknown data set"),
        ("--x a.lr --legend A --legend B", "once for each line"),
        ("--x a.lr --width 0", "in inches"),
        ("--x a.lr -o kept.txt", ".pdf, .svg or .png"),
        ("--x a.lr --results none", "There is no folder"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_file_alone(cli, arguments, message):
    store(*rates())
    Path("kept.pdf").write_text("mine")
    outcome = cli(f"plot -o kept.pdf {arguments}")
    assert (outcome.status, message in outcome.err) == (1, True), outcome.err
    assert Path("kept.pdf").read_text() == "mine"


def test_more_lines_than_can_be_told_apart_are_refused(drawn):
    with pytest.raises(GcdbenchError, match="these are 13"):
        drawn([run for size in range(13) for run in rates(size=size)])
