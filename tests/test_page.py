"""The HTML leaderboard, in a real browser."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import gcdbench
from browsing import (
    DESKTOP,
    MARKUP,
    PHONE,
    TAG,
    UNREADABLE,
    chromium,
    needs_chromium,
    on_both_screens,
    watch,
)
from gcdbench.report import pictures
from gcdbench.results.samples import Sample
from gcdbench.results.schema import Cost, EpochRecord
from gcdbench.results.store import read_result, save_result
from helpers import ON_PHOTOS, write_photos
from test_report import STORED, variant

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, cli):
    """Saves results, writes their page and opens it offline. A script error, a complaint in the
    console, a dialog or an outside request fails the test."""
    faults, contexts = [], []

    def open_page(*variants, options="", screen=DESKTOP, folder="results"):
        for result in (result for results in variants for result in results):
            save_result(result, Path(folder))
        assert cli(f"table --format html -o page.html {options} --results", folder).status == 0
        contexts.append(browser.new_context(offline=True, **screen))
        page, address = contexts[-1].new_page(), Path("page.html").absolute().as_uri()
        watch(page, faults, [address])
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def runs(scores, method, seconds=60, changed=None, **changes):
    """One result for each seed's ALL, with a time and a curve of three epochs."""
    more = {
        "cost": Cost(seconds=seconds, reused_seconds=0, peak_memory_gb=1),
        "changed": changed or {},
        "hardware": "Abacus 3000",
        "curve": [EpochRecord(stage="a", epoch=n, loss=scores[0] / n) for n in (1, 2, 4)],
    }
    settings = {"batch": 8, "lr": 0.1} | (changed or {})
    return [
        r.model_copy(update=more) for r in variant(scores, method, settings=settings, **changes)
    ]


@pytest.fixture
def several():
    return (
        runs([60, 62], "a"),
        runs([50], "a", 600, {"lr": 0.5}),
        runs([70], "b", 6000),
        runs([40], "c", 10, backbone="clip"),
        runs([30], "b", data={"dataset": "cub"}),
        runs([20], "a", data={"protocol": "fewshot"}),
        runs([10], "c", preset="quick"),
    )


def labels(page):
    return page.locator(".board tbody th button").all_text_contents()


def legend(scope):
    return scope.locator(".legend").first.locator(".name").all_text_contents()


def choose(page, menu, *values):
    page.locator("summary", has_text=menu).click()
    for value in values:
        page.get_by_role("checkbox", name=value, exact=True).click()
    page.keyboard.press("Escape")


def details(page, label, nth=0):
    page.locator("tbody").get_by_role("button", name=label, exact=True).nth(nth).click()
    return page.get_by_role("dialog")


def drawn(scope):
    plot = scope.locator(".plot").first
    plot.scroll_into_view_if_needed()
    plot.locator(".point").first.wait_for(state="attached")
    return plot


def point_at(scope, number, screen=DESKTOP):
    """The tooltip, with the mouse or a finger on a mark of the chart."""
    if screen is PHONE:  # A tap straight after another can leave the first tooltip in place.
        scope.page.wait_for_timeout(400)
    box = drawn(scope).locator(".point").nth(number).bounding_box()
    reach = scope.page.touchscreen.tap if screen is PHONE else scope.page.mouse.move
    reach(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return scope.get_by_role("tooltip")


@on_both_screens
def test_filters_and_search_narrow_the_tables_and_their_charts(visit, several, screen):
    page = visit(*several, screen=screen)
    board = page.locator(".board").first
    choose(page, "Protocol", "standard")
    choose(page, "Preset", "paper")
    choose(page, "Data set", "cifar100")
    assert labels(page) == ["c", "b", "a", "a lr=0.5"]
    assert "cub" not in board.inner_text()
    choose(page, "Method", "a", "c")
    assert legend(page) == ["c clip", "a dino", "a lr=0.5 dino"]
    assert drawn(board).locator(".point").count() == 3
    choose(page, "Backbone", "dino")
    page.get_by_role("searchbox").fill("LR=0.1 batch")
    assert labels(page) == ["a"]
    page.reload()
    assert (labels(page), page.get_by_role("status").inner_text()) == (["a"], "1 row in 1 table")
    page.get_by_role("searchbox").fill("nothing")
    expect(page.get_by_text("No row passes these filters.")).to_be_visible()
    page.get_by_role("button", name="Clear").click()
    assert page.locator(".board").count() == (4 if screen is PHONE else 3)


def test_columns_sort_both_ways_with_missing_figures_last_and_outlast_a_filter(visit, several):
    page = visit(*several[:5])
    for column, order in (
        (0, ["b", "a", "a lr=0.5", "c"]),
        (0, ["c", "a lr=0.5", "a", "b"]),
        (1, ["b", "c", "a", "a lr=0.5"]),
        (1, ["b", "c", "a", "a lr=0.5"]),
    ):
        page.get_by_role("button", name="ALL", exact=False).nth(column).click()
        assert labels(page) == order
    page.get_by_role("table").get_by_role("button", name="Method").click()
    choose(page, "Method", "b", "c")
    assert labels(page) == ["b", "c"]


def test_details_give_each_data_sets_settings_seeds_and_commands(visit, several):
    noted = [r.model_copy(update={"notes": ["a remark"]}) for r in several[0]]
    page = visit(noted, *several[1:5], folder="my results")
    dialog = details(page, "a")
    seeds = [row.split("\t") for row in dialog.locator("tbody tr").all_inner_texts()]
    assert [(*row[:2], *row[-2:]) for row in seeds] == [
        ("0", "60.0", "60 s", "Abacus 3000"),
        ("1", "62.0", "60 s", "Abacus 3000"),
    ]
    assert dialog.get_by_role("listitem").first.inner_text() == "a remark"
    assert legend(dialog) == ["Seed 0 ", "Seed 1 "]
    commands = [shlex.split(text) for text in dialog.locator("code").all_inner_texts()]
    assert commands == [["gcdbench", "rerun", str(r.run.path(Path("my results")))] for r in noted]
    dialog.get_by_role("button", name="Copy").last.click()
    assert shlex.split(page.evaluate("getSelection().toString()")) == commands[1]
    page.keyboard.press("Escape")
    settings = details(page, "a lr=0.5").locator(".settings > div").all_text_contents()
    assert settings == ["lr changed0.5", "batch8"]
    page.keyboard.press("Escape")
    details(page, "b").get_by_role("button", name="cub").click()
    assert read_result(Path(shlex.split(dialog.locator("code").inner_text())[2])) == several[4][0]


def test_only_our_runs_have_a_command_and_it_names_no_absolute_path(visit, tmp_path):
    ours = variant([50], "simgcd", best_new=[(44, 90), (50, 10)])
    theirs = variant([60], "theirs", external=True)
    page = visit(ours, theirs, options="--published --oracle", folder=tmp_path / "private")
    assert str(tmp_path) not in Path("page.html").read_text("utf-8")
    command = f"gcdbench rerun {ours[0].run.path(Path('results'))}"
    for label, commands, told in (
        ("simgcd", [command], "50.0"),
        ("simgcd (oracle)", [command], "44.0"),
        ("simgcd (quoted)", [], "source"),
        ("theirs (external)", [], "60.0"),
    ):
        dialog = details(page, label)
        assert dialog.locator("code").all_inner_texts() == commands
        assert told in dialog.inner_text()
        dialog.get_by_role("button", name="Close").click()


@on_both_screens
def test_every_point_bar_and_curve_has_a_name_of_its_own(visit, screen):
    page = visit(
        runs([70], "a", 10, precision="bf16"),
        runs([50], "a", 100, precision="fp32"),
        runs([30], "a", 1000, backbone="other"),
        runs([30], "hidden", 1000, backbone="other"),
        screen=screen,
    )
    board = page.locator(".board")
    names = ["a dino, precision: bf16", "a dino, precision: fp32", "a other", "hidden other"]
    assert legend(board) == names
    expect(point_at(board, 3, screen)).to_have_text(f"{names[0]}ALL 70.0 in 10 s")
    expect(point_at(board, 0, screen).locator("b")).to_have_text(["a", "hidden"])
    board.get_by_role("button", name="Loss by epoch").click()
    assert legend(board) == names
    expect(point_at(board, 3, screen)).to_have_text(f"{names[1]}Loss 50 at epoch 1")
    board.get_by_role("button", name="Old and new").click()
    assert legend(board) == names
    expect(point_at(board, 6, screen)).to_contain_text(f"{names[1]}Old images:")


def test_rows_that_differ_in_nothing_readable_still_get_different_names(visit):
    page = visit(runs([70], "a", start="one"), runs([50], "a", start="another"))
    assert len(set(legend(page))) == 2


def test_the_keyboard_reaches_filters_details_and_legends(visit, several):
    page = visit(*several[:4])
    plot, press = drawn(page), page.keyboard.press

    def tab_to(target):
        for _ in range(30):
            press("Tab")
            if target.evaluate("target => target === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {target}")

    tab_to(page.locator("summary", has_text="Backbone"))
    press("Enter")
    tab_to(page.get_by_role("checkbox", name="dino"))
    press("Space")
    press("Escape")
    assert labels(page) == ["b", "a", "a lr=0.5"]
    tab_to(row := page.locator("tbody button").first)
    press("Enter")
    expect(page.get_by_role("dialog", name="b dino")).to_be_visible()
    press("Escape")
    expect(row).to_be_focused()
    drawn(page)
    tab_to(page.locator(".legend button").first)
    press("Enter")
    press("Tab")
    opacities = plot.locator(".trace").evaluate_all("all => all.map(t => +t.style.opacity)")
    assert [opacity == 1 for opacity in reversed(opacities)] == [True, True, False]


@on_both_screens
def test_nothing_is_cut_off_or_faint_in_either_theme(visit, several, screen):
    long = runs([55], "long" * 15, changed={"key_" * 12: "value" * 12}, backbone="wide" * 8)
    page = visit(*several[:5], long, screen=screen)
    board, papers = page.locator(".board").first, set()
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        papers.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        for chart in ("Old and new", "Loss by epoch", "ALL against time"):
            board.get_by_role("button", name=chart).click()
            expect(point_at(board, 0, screen)).to_be_visible()
            assert page.evaluate(UNREADABLE) == []
        page.locator("summary", has_text="Method").click()
        assert page.evaluate(UNREADABLE) == []
        page.keyboard.press("Escape")
        board.locator("tbody button", has_text="longlong").click()
        drawn(page.get_by_role("dialog"))
        assert page.evaluate(UNREADABLE) == []
        page.keyboard.press("Escape")
        assert page.evaluate("document.documentElement.scrollWidth") <= screen["viewport"]["width"]
    assert len(papers) == 2


def test_a_drawn_chart_follows_the_theme_and_the_width(visit, several):
    page = visit(*several[:4])
    tick = drawn(page).locator(".ytick text").first
    page.emulate_media(color_scheme="dark")
    soft = page.locator("figcaption").evaluate("caption => getComputedStyle(caption).color")
    expect(tick).to_have_css("fill", soft)
    page.set_viewport_size({"width": 800, "height": 900})
    width = page.locator(".frame").evaluate("frame => frame.clientWidth")
    expect(page.locator(".main-svg").first).to_have_attribute("width", str(width))


def test_users_text_stays_text(visit):
    odd = {"backbone": MARKUP, "data": {"dataset": MARKUP, "protocol": MARKUP}}
    page = visit(runs([50], MARKUP, changed={MARKUP: MARKUP}, **odd))
    label = f"{MARKUP} {MARKUP}={MARKUP}"
    choose(page, "Method", MARKUP)
    page.reload()
    expect(page.get_by_role("checkbox", checked=True, include_hidden=True)).to_have_count(1)
    assert (labels(page), legend(page)) == ([label], [f"{label} {MARKUP}"])
    expect(point_at(page.locator(".board"), 0).locator("b")).to_have_text(label)
    assert details(page, label).locator(".changed dd").inner_text() == MARKUP
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(("metric", "score"), [("pinned", "pinned ALL 8.9"), ("nmi", "NMI 0.0")])
def test_the_whole_page_shows_the_asked_metric(visit, metric, score):
    [result] = (r for r in gcdbench.load_results(STORED) if r.changed == {"lr": 0.01})
    page = visit([result], options=f"--metric {metric}")
    board = page.locator(".board")
    expect(point_at(board, 0)).to_contain_text(score)
    charts = board.get_by_role("group", name="Chart").get_by_role("button").all_inner_texts()
    assert charts[1:] == ["Old and new"] * (metric == "pinned") + ["Loss by epoch"]
    if metric == "pinned":
        board.get_by_role("button", name="Old and new").click()
        assert "26.7% right; 73.3% wrong, by the pinned metric" in board.text_content()
    board.locator("tbody button").click()
    assert page.locator(".seeds td").nth(1).inner_text() == score.split()[-1]
    assert not any(
        standard in page.locator("#boards, dialog").all_inner_texts()[at]
        for standard in ("22.2", "33.3")
        for at in (0, 1)
    )


def test_long_tables_and_many_tables_are_shown_a_part_at_a_time(visit):
    page = visit(
        *(runs([n], f"m{n}") for n in range(35)),
        *(runs([50], "a", data={"protocol": f"p{n:02}"}) for n in range(11)),
    )
    board = page.locator(".board").first
    assert (page.locator(".board").count(), len(labels(page))) == (10, 30 + 9)
    assert page.locator(".board").last.locator(".main-svg").count() == 0
    board.get_by_role("button", name="ALL", exact=True).dblclick()
    assert labels(page)[0] == "m0"
    board.get_by_role("button", name="Show more rows (30 of 35 shown)").click()
    assert len(legend(board)) == 35
    page.locator("summary", has_text="Go to").click()
    page.get_by_role("navigation").get_by_role("button", name="p10").click()
    expect(page.get_by_role("heading", name="p10")).to_be_in_viewport()


def test_a_real_runs_local_files_give_pictures(cli, visit, tmp_path):
    write_photos(tmp_path / "photos", [f"{TAG}{n}" for n in range(6)])
    (tmp_path / "c.txt").write_text("".join(f"{TAG} caption {n}\n" for n in range(4)))
    cli(f"run --methods simgcd,vlm-ncd {ON_PHOTOS} --captions c.txt --curve --set simgcd.epochs=3")
    page = visit(screen=PHONE)
    dialog = details(page, "simgcd epochs=3")
    dialog.get_by_role("button", name="NEW by epoch").click()
    expect(point_at(dialog, 0, PHONE)).to_contain_text("at epoch 1")
    page.keyboard.press("Escape")
    features = details(page, "vlm-ncd").locator(".map")
    expect(point_at(features, 0, PHONE)).to_contain_text(f"matched with {TAG}")
    assert dialog.get_by_alt_text(TAG).count() == 8
    assert dialog.locator(".photos li").first.inner_text().startswith(f"{TAG} caption")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate(UNREADABLE) == []

    for folder in (tmp_path / "results").glob("*/*/"):
        shutil.rmtree(folder)
    assert details(visit(), "vlm-ncd").locator("img, .map").count() == 0


def test_a_large_page_rations_pictures_and_computes_no_tsne(visit, monkeypatch):
    monkeypatch.setattr(pictures, "MANY_RUNS", 2)
    monkeypatch.setattr(pictures, "RATION_OF_ROWS", 2)
    variants = runs([70], "best"), runs([60], "second"), runs([50], "third")
    features, classes = np.eye(8, dtype=np.float16), np.arange(8) % 2
    photos, captions = np.zeros((1, 4, 4, 3), np.uint8), np.empty((1, 0), str)
    for [result] in variants:
        sample = Sample(features, classes, classes - 1, np.array(["x", "y"]), photos, captions)
        sample.save(result.run.local_files(Path("results")))
    visit(*variants, options="--methods best")
    page = visit()
    for label, maps, images in (("best", 1, 1), ("second", 0, 1), ("third", 0, 0)):
        dialog = details(page, label)
        assert (dialog.locator(".map").count(), dialog.locator("img").count()) == (maps, images)
        assert ("narrow `gcdbench table`" in dialog.inner_text()) == (not maps)
        assert ("x →\N{NO-BREAK SPACE}no class" in dialog.inner_text()) == bool(images)
        page.keyboard.press("Escape")


def test_writing_the_page_imports_no_heavy_library():
    program = (
        "import gcdbench, json, sys;"
        f"gcdbench.load_results({str(STORED)!r}).table('html');"
        "print(json.dumps(list(sys.modules)))"
    )
    imported = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert {"torch", "sklearn", "plotly.graph_objs"}.isdisjoint(imported)
