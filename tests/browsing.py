"""What the tests of pages share: a real browser, its screens, and a check of readability."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
TAG = "<img src=x onerror=alert(1)>"
MARKUP = f"</script><!--<b>a</b><br>&amp; $x^2$ %{{x}} {TAG}"
DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
on_both_screens = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])

# The texts that stick out of the screen, or out of a box that does not scroll to show them, and
# those with less than the WCAG's contrast of 4.5.
UNREADABLE = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, at) => sum + v * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = e => (c => c === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : c)(
    getComputedStyle(e).backgroundColor);
  const root = document.querySelector("dialog[open]") ?? document.body, faults = [];
  const texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range();
  while (texts.nextNode()) {
    const { parentElement: holder, data } = texts.currentNode;
    if (!data.trim() || !holder.checkVisibility()) continue;
    if (holder.closest(".spoken, #js-plotly-tester")) continue;
    range.selectNode(texts.currentNode);
    const box = range.getBoundingClientRect(), plot = holder.closest(".plot");
    const room = (plot ?? holder.closest("th, td, .panel, dialog, html")).getBoundingClientRect();
    const isAside = box.left < room.left - 1 || box.right > room.right + 1;
    const isOffScreen = !holder.closest(".scroll") && (box.left < 0 || box.right > outerWidth);
    const isOffPlot = plot && (box.top < room.top - 1 || box.bottom > room.bottom + 1);
    if (isAside || isOffScreen || isOffPlot) faults.push(`cut off: ${data}`);
    if (holder.closest(".textpoint")) continue;  // On a marker, in the colours of its key.
    const style = getComputedStyle(holder);
    const ratio = light(plot ? style.fill : style.color) / light(behind(holder));
    if (Math.max(ratio, 1 / ratio) < 4.5) faults.push(`faint: ${data}`);
  }
  return faults;
}"""


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=CHROMIUM)
        yield launched
        launched.close()


def watch(page, faults, allowed):
    """Lists script errors, complaints in the console, dialogs, and requests for any address that
    does not start as one of `allowed`."""
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda r: r.url.startswith((*allowed, "data:")) or faults.append(r.url))
