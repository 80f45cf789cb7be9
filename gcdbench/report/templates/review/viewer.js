// One photo, enlarged.

const VIEWER = document.getElementById("viewer");
let enlarged = { at: 0, row: null }, showsOriginals = true;

function enlarge(row) {
  enlarged = { at: view.rows.indexOf(row), row };
  drawViewer();
  VIEWER.showModal();
  VIEWER.querySelector(".stage").focus();
}

function turn(step) {
  const at = Math.max(0, Math.min(view.rows.length - 1, enlarged.at + step));
  enlarged = { at, row: view.rows[at] };
  drawViewer();
}

/** After a change. If the photo has left the group, the next one takes its place. */
function refreshViewer() {
  if (!VIEWER.open) return;
  if (!view.rows.length) return VIEWER.close();
  const next = view.group ? view.rows.findIndex(row => row >= enlarged.row) : enlarged.at;
  enlarged.at = next < 0 ? view.rows.length - 1 : next;
  turn(0);
}

function confirmAndTurn() {
  const rows = withBursts([enlarged.row]);
  confirmPhotos(rows);
  const next = view.rows.findIndex((row, at) => at > enlarged.at && !rows.includes(row));
  if (next >= 0) turn(next - enlarged.at);
}

const VIEWER_KEYS = {
  arrowleft: () => turn(-1),
  arrowright: () => turn(1),
  c: confirmAndTurn,
  m: () => askWhereToMove(withBursts([enlarged.row])),
  o: () => {
    showsOriginals = !showsOriginals;
    drawViewer();
  },
};

function drawViewer() {
  const { at, row } = enlarged, file = PAGE.files[row], thumbnail = picture(row, file);
  const note = element("p", { class: "soft", role: "status" }, !isStored && hasUnexportedWork() && "This browser is not saving your work. Export it before you leave.");
  if (showsOriginals) {
    const original = element("img", {
      alt: file, src: originalAddress(row),
      onload: () => thumbnail.replaceWith(original),
      onerror: () => note.append(" This is a small copy. The original is not on this device, or this browser cannot show it."),
    });
  }
  const control = (text, key, attributes) => button(text, VIEWER_KEYS[key], { "data-key": key, ...attributes });
  const focusedKey = document.activeElement?.dataset.key, frames = withBursts([row]).length;
  VIEWER.replaceChildren(
    element("div", { class: "heading" },
      element("div", {},
        element("b", {}, file),
        element("div", { class: "tags" }, soft(`${(at + 1).toLocaleString("en")} of ${view.rows.length.toLocaleString("en")}`), tag(titleOf(groupAt(row))), reasonTag(row), burstTag(row))),
      button("Close", () => VIEWER.close())),
    element("div", { class: "stage", tabindex: -1 }, thumbnail),
    note,
    element("div", { class: "actions" },
      control("←", "arrowleft", { "aria-label": "Previous photo" }),
      control(frames > 1 ? `Confirm ${frames}` : "Confirm", "c", { class: "main" }),
      control(frames > 1 ? `Move ${frames} to…` : "Move to…", "m"),
      control("Original", "o", { "aria-pressed": showsOriginals }),
      control("→", "arrowright", { "aria-label": "Next photo" })));
  if (VIEWER.open) VIEWER.querySelector(focusedKey ? `[data-key="${focusedKey}"]` : ".stage").focus();
}

VIEWER.addEventListener("close", () => !VIEWER.open && view.group && view.rows.length && view.grid.focus(enlarged.at));
