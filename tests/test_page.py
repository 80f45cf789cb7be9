"""The HTML leaderboard, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from helpers import ON_PHOTOS, write_photos

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
TAG = "<img src=x onerror=alert(1)>"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")


@pytest.fixture
def page():
    """Offline. Any script error, dialog or outside request fails the test."""
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        opened = browser.new_context(offline=True).new_page()
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        opened.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
        yield opened
        browser.close()
    assert faults == []


def test_the_page_sorts_shows_pictures_and_keeps_names_as_text(cli, page, tmp_path):
    write_photos(tmp_path / "photos", [f"{TAG}{n}" for n in range(6)])
    (tmp_path / "c.txt").write_text("".join(f"{TAG} caption {n}\n" for n in range(4)))
    cli(
        f"run --methods simgcd,kmeans,vlm-ncd {ON_PHOTOS} --captions c.txt "
        "--curve --set simgcd.epochs=3"
    )
    predictions = next((tmp_path / "results").rglob("predictions.csv"))
    cli("score --dataset photos --preset quick", predictions, "--name", f"{TAG} $x^$")
    assert cli("table --format html -o page.html").status == 0
    page.goto((tmp_path / "page.html").as_uri())

    def scores():
        return [
            float(text) for text in page.locator("tbody td:nth-child(3) .mean").all_inner_texts()
        ]

    assert len(set(scores())) > 1
    for descending in (True, False):
        page.get_by_role("button", name="ALL").click()
        assert scores() == sorted(scores(), reverse=descending)
    assert f"{TAG} $x^$ (external)" in page.locator("tbody").inner_text()
    for alt, count in {
        "ALL accuracy against time": 1,
        "Training curve": 1,
        "t-SNE": 3,
        TAG: 24,
    }.items():
        assert page.get_by_alt_text(alt).count() == count
    assert page.locator("li").first.text_content().startswith(f"{TAG} caption")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    for folder in (tmp_path / "results").glob("*/*/"):
        shutil.rmtree(folder)
    cli("table --format html -o page.html")
    page.reload()
    assert (len(scores()), page.get_by_alt_text("t-SNE").count()) == (4, 0)
