"""The review page of `discover`, in a real browser."""

import base64
import csv
import io
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from browsing import DESKTOP, MARKUP, UNREADABLE, chromium, needs_chromium, on_both_screens, watch
from gcdbench.data.image_files import FileImages
from gcdbench.discovery import review as review_page
from gcdbench.discovery.labels import read_labels
from gcdbench.discovery.photos import Photos
from gcdbench.discovery.review import FOLDER, OUTPUTS, PAGE, Review, page_files
from gcdbench.discovery.table import Placed
from gcdbench.discovery.thumbnails import SIDE, thumbnails
from gcdbench.errors import GcdbenchError

GROUPS = {"r": "Robin", "w": "Wren", "a": "new-1", "b": "new-2"}
EARLIER = {"r0.png": "Robin", "w0.png": "Wren"}
DOUBTS = {"r3.png": 0.4, "r2.png": 0.7, "a5.png": 0.5, "b7.png": 0.6}
BURST = ["a1.png", "a3.png", "a5.png"]
FILES = [f"{letter}{n}.png" for letter in GROUPS for n in range(8 if letter in "ab" else 4)]
TYPICAL_OF_A, TYPICAL_OF_B = ["a0.png", "a1.png", "a2.png"], ["b0.png", "b1.png", "b2.png"]
COLOURS = [(r, g, b) for r in (30, 220) for g in (30, 220) for b in (30, 220)][1:-1]


def noise(seed, size=(32, 24)):
    return Image.fromarray(
        np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype="u1")
    )


def review_of(files=FILES, groups=GROUPS, **changes):
    """A photo's first letter gives its group, and any other letter means the last group."""
    Path("photos").mkdir(exist_ok=True)
    for seed, file in enumerate(files):
        if not Path("photos", file).exists():
            noise(seed).save(Path("photos", file))
    Path("photos/broken.jpg").write_text("no photo")
    photos = Photos.read(Path("photos"))
    names = photos.names
    rows = [
        Placed(
            name,
            groups.get(name[0], groups["b"]),
            DOUBTS.get(name, 0.95),
            "labelled" if name in EARLIER else "known" if name[0] in "rw" else "new",
        )
        for name in names
    ]
    scenes = np.array([-1 if name in BURST else at for at, name in enumerate(names)])
    to_label = [names.index("b7.png"), names.index("a5.png")]
    suggested = {"new-1": ["finch", MARKUP]}
    review = Review(photos, rows, list(groups.values()), 2, scenes, to_label, suggested, False)
    return replace(review, **changes)


def write(review, out="found"):
    for name, content in page_files(review):
        Path(out, name).parent.mkdir(parents=True, exist_ok=True)
        Path(out, name).write_bytes(content)
    return Path(out, PAGE)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def faults():
    """Whatever is left in it fails the test."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def visit(browser, faults):
    contexts = []

    def open_page(path=None, screen=DESKTOP, before=""):
        if not contexts:  # The pages of one test share their storage.
            contexts.append(browser.new_context(offline=True, **screen))
        page = contexts[0].new_page()
        watch(page, faults, [Path.cwd().resolve().as_uri(), "blob:"])
        page.add_init_script(before)
        page.goto((path or write(review_of())).resolve().as_uri())
        return page

    expect.set_options(timeout=30_000)
    yield open_page
    for context in contexts:
        context.close()


def press(page, name):
    is_asking = page.locator("dialog[open]").count()
    scope = page.locator("dialog[open]").last if is_asking else page
    scope.get_by_role("button", name=name, exact=True).click()


def open_group(page, name):
    page.get_by_role("link", name="All groups").click()
    page.locator(".card").get_by_text(name, exact=True).click()
    expect(page.locator(".group h2")).to_have_text(name)


def shown(page):
    return page.locator(".tile .file").all_text_contents()


def pick(page, *files):
    for file in files:
        page.get_by_label(f"Select {file}", exact=True).click()


def answer(page, text):
    page.locator("#question input[type=text]").fill(text)
    page.locator("#question input[type=text]").press("Enter")


def move(page, source, file, target):
    open_group(page, source)
    pick(page, file)
    press(page, "Move to…")
    answer(page, target)


def rename(page, group, name):
    open_group(page, group)
    page.get_by_role("button", name="ame…").click()
    answer(page, name)


def merge(page, group, into):
    open_group(page, group)
    press(page, "Merge into…")
    answer(page, into)


def read_back(table):
    """As the next run reads it."""
    labelled = read_labels([Path(table)], Photos.read(Path("photos")))
    return {Path(path).relative_to("photos").as_posix(): label for path, label in labelled.values()}


def exported(page):
    press(page, "Export")
    with page.expect_download() as download:
        press(page, "Download reviewed-labels.csv")
    download.value.save_as("reviewed.csv")
    press(page, "Close")
    return read_back("reviewed.csv")


def all_as(label, *files):
    return dict.fromkeys(files, label)


def wait_for_pictures(page):
    page.wait_for_selector("main img")
    expect(page.locator("main img:not([src])")).to_have_count(0)
    page.evaluate("Promise.all([...document.querySelectorAll('main img')].map(i => i.decode()))")


def test_a_thumbnail_shows_the_whole_photo_and_is_decoded_once(monkeypatch):
    Path("photos").mkdir()
    wide = Image.new("RGB", (1600, 400), "blue")
    wide.paste("red", (0, 0, 100, 400))
    wide.save("photos/a.png")
    noise(0, (SIDE, SIDE)).save("photos/b.png")  # Too detailed for the first quality.
    first = list(thumbnails(Photos.read(Path("photos")).images, np.arange(2)))
    small, noisy = (Image.open(io.BytesIO(content)).convert("RGB") for content in first)
    assert small.size == (SIDE, SIDE // 4) and small.getpixel((5, 50))[0] > 200
    assert noisy.width == noisy.height

    shutil.move("photos", "elsewhere")
    monkeypatch.setattr(FileImages, "load", None)
    assert list(thumbnails(Photos.read(Path("elsewhere")).images, np.array([1, 0]))) == first[::-1]


def test_a_small_collection_is_one_file_even_without_room_in_the_cache(monkeypatch):
    monkeypatch.setenv("GCDBENCH_CACHE_GB", "0")
    assert [name for name, _ in page_files(review_of())] == [PAGE]


@needs_chromium
class TestInABrowser:
    def test_corrections_are_kept_by_the_next_run(self, visit, cli):
        def run(labels, k):
            options = f"--labels {labels} --out found --backbone random-tiny --k {k}"
            assert cli(f"discover photos {options}").status == 0
            with open("found/groups.csv", encoding="utf-8") as table:
                return {row["file"]: row["group"] for row in csv.DictReader(table)}

        Path("photos").mkdir()
        rng = np.random.default_rng(0)
        for kind, colour in enumerate(COLOURS):
            for n in range(16):
                pixels = rng.normal(colour, 25, (16, 16, 3)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(f"photos/{kind}-{n:02}.png")
        names = Photos.read(Path("photos")).names
        earlier = all_as("Ant", *names[:4]) | all_as("Bee", *names[16:20])
        Path("labels.csv").write_text(
            "file,label\n" + "".join(f"{file},{label}\n" for file, label in earlier.items())
        )
        first = run("labels.csv", 6)
        named, merged, into, joined = sorted(set(first.values()) - {"Ant", "Bee"})
        members = {group: [f for f in first if first[f] == group] for group in first.values()}
        stray = next(file for file in members["Bee"] if file not in earlier)

        page = visit(Path("found", PAGE))
        rename(page, "Ant", "Wood ant")
        rename(page, named, "=Moth, large")
        merge(page, merged, into)
        move(page, "Bee", stray, joined)
        labels = exported(page)
        assert len(labels) < len(names)
        second = run("reviewed.csv", 5)

        def usual(group):
            groups = [second[file] for file in members[group]]
            return max(groups, key=groups.count).removeprefix("'")

        assert {file: second[file].removeprefix("'") for file in labels} == labels
        assert (usual("Ant"), usual(named)) == ("Wood ant", "=Moth, large")
        assert usual(merged) == usual(into) != usual(joined) == second[stray]
        expect(visit(Path("found", PAGE)).get_by_role("button", name="Undo")).to_be_disabled()
        assert exported(visit(Path("found/earlier-1", PAGE))) == labels

    @on_both_screens
    def test_every_photo_is_shown_doubtful_first_with_its_burst(self, visit, screen):
        page, seen = visit(screen=screen), {}
        for group in GROUPS.values():
            open_group(page, group)
            wait_for_pictures(page)
            seen[group] = shown(page)
        assert sorted(file for files in seen.values() for file in files) == sorted(FILES)
        assert seen["Robin"] == ["r3.png", "r2.png", "r1.png", "r0.png"]
        assert seen["new-1"][:3] == BURST
        page.get_by_role("link", name="Skipped (1)").click()
        expect(page.locator("main")).to_contain_text("broken.jpg")
        assert exported(page) == EARLIER

    @on_both_screens
    def test_moving_confirming_and_undoing_survive_a_reload(self, visit, screen):
        page = visit(screen=screen)
        move(page, "Robin", "r3.png", "wren")
        assert "r3.png" not in shown(page)
        pick(page, "r2.png")
        press(page, "Confirm")
        move(page, "new-1", "a3.png", "Jay")
        decided = EARLIER | {"r3.png": "Wren", "r2.png": "Robin"}
        page.reload()
        assert exported(page) == decided | all_as("Jay", *BURST)
        open_group(page, "Jay")
        press(page, "Undo")
        expect(page.locator(".card")).to_have_count(4)
        assert exported(page) == decided
        page.reload()
        press(page, "Redo")
        open_group(page, "Wren")
        pick(page, "r3.png")
        press(page, "Reset")
        assert exported(page) == EARLIER | {"r2.png": "Robin"} | all_as("Jay", *BURST)

    def test_a_name_goes_to_a_few_examples_or_to_a_whole_checked_group(self, visit):
        page = visit()
        rename(page, "new-2", "Tit")
        assert exported(page) == EARLIER | all_as("Tit", "b0.png", "b1.png", "b2.png", "b3.png")
        pick(page, "b0.png", "b1.png", "b2.png", "b3.png")
        press(page, "Move to…")
        answer(page, "Wren")
        assert "Tit" in exported(page).values()
        open_group(page, "new-1")
        press(page, "finch")
        page.get_by_label("I have checked this group").check()
        press(page, "Save name")
        assert exported(page).items() >= all_as("finch", *FILES[8:16]).items()

    def test_groups_without_a_name_are_exported_under_stand_ins(self, visit):
        page = visit(write(review_of(groups=GROUPS | {"w": "unnamed 1"})))
        earlier, typical = EARLIER | {"w0.png": "unnamed 1"}, [*TYPICAL_OF_B, "b3.png"]
        move(page, "Robin", "r3.png", "new-2")
        pick(page, "r2.png")
        press(page, "Move to…")
        press(page, "New group without a name")
        earlier |= {"r2.png": "Unnamed 3"}
        assert exported(page) == earlier | all_as("Unnamed 2", "r3.png", *typical)
        merge(page, "new-1", "new-2")
        assert exported(page) == earlier | all_as("Unnamed 2", "r3.png", *typical, *TYPICAL_OF_A)

    def test_a_name_that_is_taken_merges_and_a_merge_keeps_the_name(self, visit):
        page = visit()
        rename(page, "Wren", "ROBIN.")
        assert exported(page) == all_as("Robin", *EARLIER)
        merge(page, "Robin", "new-1")
        assert exported(page) == all_as("Robin", *EARLIER, *TYPICAL_OF_A)

    def test_a_split_burst_stays_split_and_copies_stay_together(self, visit):
        review_of()
        shutil.copy("photos/r3.png", "photos/r4.png")
        page = visit()
        rename(page, "new-1", "Tit")
        page.get_by_label("Bursts move together").uncheck()
        move(page, "Tit", "a1.png", "Wren")
        move(page, "Robin", "r3.png", "Wren")
        assert "r4.png" not in shown(page)
        split = {"a1.png": "Wren", "a3.png": "Tit", "a5.png": "Tit"}
        assert exported(page).items() >= split.items()

    def test_the_keyboard_does_it_all(self, visit):
        page = visit()
        open_group(page, "new-2")
        for key in ("ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#viewer b")).to_have_text("b7.png")
        expect(page.locator("#viewer img")).to_have_attribute(
            "src", Path("photos/b7.png").resolve().as_uri()
        )
        page.keyboard.press("m")
        page.keyboard.type("wr\n")
        expect(page.locator("#viewer b")).to_have_text("b0.png")
        for key in ("c", "c", "z", "ArrowRight", "Escape"):
            page.keyboard.press(key)
        expect(page.get_by_role("button", name="b3.png")).to_be_focused()
        for key in ("Space", "End", "Shift+Space", "m"):
            page.keyboard.press(key)
        page.keyboard.type("Jay\n")
        assert shown(page) == TYPICAL_OF_B
        expected = all_as("Jay", *FILES[19:23]) | all_as("Unnamed 1", *TYPICAL_OF_B)
        assert exported(page) == EARLIER | {"b7.png": "Wren"} | expected

    def test_the_suggested_photos_take_typed_labels(self, visit):
        page = visit()
        page.get_by_role("link", name="Label next (2)").click()
        page.get_by_label("Label", exact=True).first.click()
        assert shown(page) == ["b7.png", "a5.png"]
        page.keyboard.type("NA\n")
        expect(page.locator(".fault").first).to_contain_text("no label")
        page.keyboard.press("Control+a")
        page.keyboard.type(" Blue   tit\nrobin\n")
        assert exported(page) == EARLIER | {"b7.png": "Blue tit"} | all_as("Robin", *BURST)

    def test_a_name_is_refused_if_the_reader_would_not_keep_it(self, visit):
        page = visit(write(review_of(groups=GROUPS | {"r": "1", "w": "2000"})))
        open_group(page, "new-1")
        press(page, "Name…")
        marks = [
            "NA",
            "none",
            "n.a.",
            "?",
            "#REF!",
            "-1",
            "\u22121.0",
            "-1e2",
            "-999",
            "Unlabelled",
        ]
        for name in [*marks, " ", "1.0", "+1", "2,000", "'=a", "[1, 2]", "\uff2e\uff21"]:
            answer(page, name)
            expect(page.locator("#question .fault")).not_to_be_empty()
            with open("try.csv", "w", encoding="utf-8", newline="") as table:
                rows = [("file", "label"), ("r0.png", "1"), ("w0.png", "2000"), ("a0.png", name)]
                csv.writer(table).writerows(rows)
            try:
                assert read_back("try.csv").get("a0.png") != name
            except GcdbenchError as error:
                assert name.strip() in str(error)
        answer(page, "007")
        assert exported(page)["a0.png"] == "007"

    def test_the_users_text_stays_text(self, visit):
        odd = ["=1+1.png", "'=x.png", " y.png", '"q",;.png', "<img src=x>#?%41.png", "-é.png"]
        page = visit(write(review_of([*FILES, *odd], GROUPS | {"w": MARKUP})))
        open_group(page, "new-1")
        expect(page.locator(".suggestions")).to_contain_text(MARKUP)
        open_group(page, "new-2")
        page.get_by_role("button", name=odd[4]).click()
        expect(page.locator("#viewer img[src^='file:']")).to_be_visible()
        press(page, "Close")
        press(page, "Select all")
        press(page, "Move to…")
        answer(page, name := f'=HYPERLINK("x", 1) {MARKUP}')
        labels = exported(page)
        assert labels == EARLIER | {"w0.png": MARKUP} | all_as(name, *odd, *FILES[16:])
        with open("reviewed.csv", encoding="utf-8") as table:
            assert not any(cell[0] in "=+-@" for row in csv.reader(table) for cell in row)

    def test_examples_outside_the_folder_need_the_earlier_labels(self, visit):
        review = review_of(outside_labels=True)
        rows = [row._replace(kind="known") if row.group == "Wren" else row for row in review.rows]
        page = visit(write(replace(review, rows=rows)))
        rename(page, "Wren", "Winter wren")
        assert "Winter wren" in exported(page).values()
        press(page, "Export")
        expect(page.locator("#question")).to_contain_text("--labels EARLIER --labels reviewed")
        expect(page.locator("#question")).to_contain_text("Rename “Wren” to “Winter wren”")

    def test_work_reaches_another_tab_but_not_another_run(self, visit):
        page, twin = visit(), visit()
        move(page, "Robin", "r3.png", "Jay")
        expect(twin.locator(".card")).to_have_count(5)
        noise(99).save("photos/r3.png")
        assert exported(visit()) == EARLIER

    @pytest.mark.parametrize(
        "sabotage",
        [
            "Storage.prototype.setItem = () => { throw new DOMException('full') }",
            "Object.defineProperty(window, 'localStorage', { get() { throw new DOMException() } })",
        ],
        ids=["full", "refused"],
    )
    def test_work_that_cannot_be_stored_is_not_lost_silently(self, visit, sabotage):
        page = visit(before=sabotage)
        may_leave = "dispatchEvent(new Event('beforeunload', { cancelable: true }))"
        move(page, "Robin", "r3.png", "Wren")
        expect(page.locator("#warnings")).to_contain_text("Export your labels")
        assert not page.evaluate(may_leave)
        assert exported(page) == EARLIER | {"r3.png": "Wren"}
        assert page.evaluate(may_leave)

    def test_a_large_collection_loads_its_pictures_as_needed(self, visit, faults, monkeypatch):
        monkeypatch.setattr(review_page, "MOST_PICTURES_INSIDE", 100)
        monkeypatch.setattr(review_page, "PACK_SIZE", 16)
        review = review_of([*FILES, *(f"x{n:03}.png" for n in range(300))])
        write(review)
        assert {path.name for path in Path("found").iterdir()} == set(OUTPUTS)
        shutil.move("found", "moved")
        page, requests = visit(Path("moved", PAGE)), []
        page.on("request", lambda request: FOLDER in request.url and requests.append(request))
        open_group(page, "new-2")
        wait_for_pictures(page)
        for key in ("ArrowRight", "End"):
            page.keyboard.press(key)
        last = page.get_by_role("img", name="x299.png")
        expect(last).to_be_in_viewport()
        wait_for_pictures(page)
        assert len(shown(page)) < 50 and len(requests) < 10
        [own] = thumbnails(review.photos.images, np.array([len(review.rows) - 1]))
        assert last.get_attribute("src").endswith(base64.b64encode(own).decode())

        shutil.rmtree(Path("moved", FOLDER))
        shutil.rmtree("photos")
        page.reload()
        expect(page.locator("#warnings")).to_contain_text(FOLDER)
        page.locator(".photo").first.click()
        expect(page.locator("#viewer")).to_contain_text("The original is not on this device")
        page.close()
        faults[:] = [fault for fault in faults if "ERR_FILE_NOT_FOUND" not in str(fault)]

    @on_both_screens
    @pytest.mark.parametrize("theme", ["light", "dark"])
    def test_every_view_is_readable(self, visit, screen, theme):
        def check():
            assert page.evaluate(UNREADABLE) == []
            assert page.evaluate("document.documentElement.scrollWidth <= outerWidth")

        page = visit(screen=screen | {"color_scheme": theme})
        check()
        move(page, "Robin", "r3.png", "new-1")
        open_group(page, "new-1")
        pick(page, "a5.png")
        check()
        for name in ("Move to…", "Name…", "Merge into…", "Export", "a5.png"):
            if name == "a5.png":
                press(page, "Deselect")
            press(page, name)
            check()
            press(page, "Close")
        page.get_by_role("link", name="Label next").click()
        expect(page.locator(".to-label")).to_be_visible()
        check()
