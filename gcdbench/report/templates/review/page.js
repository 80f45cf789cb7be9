// The frame of the page: its address, messages and keys.

let view, newsTimer;
const scrollPlaces = new Map(), warnings = new Map();

function warn(topic, text) {
  if ((warnings.get(topic) ?? false) === text) return;
  warnings.set(topic, text);
  fillWith(document.getElementById("warnings"), [...warnings.values()].map(each => each && element("p", { class: "warning" }, each)));
}

function tell(text, offersUndo) {
  const news = document.getElementById("news");
  fillWith(news, element("span", {}, text), offersUndo && button("Undo that", undo));
  clearTimeout(newsTimer);
  newsTimer = setTimeout(() => news.replaceChildren(), 8000);
}

const HISTORY = {
  undo: button("Undo", undo),
  redo: button("Redo", redo),
  export: button("Export", askToExport, { class: "main" }),
  note: element("span", { class: "note" }),
};

function showHistory() {
  HISTORY.undo.disabled = !work.done.length;
  HISTORY.redo.disabled = !work.undone.length;
  HISTORY.undo.title = work.done.at(-1)?.text ?? "";
  HISTORY.note.textContent = work.done.length ? `${counted(work.done.length, "change")}, ${work.isExported ? "exported" : "not yet exported"}` : "";
}

function refresh() {
  showHistory();
  select([]);
  view.update();
  refreshViewer();
}

function openView() {
  QUESTION.close();
  VIEWER.close();
  const id = location.hash.match(/^#group-(\d+)$/)?.[1];
  const tab = { "#label": labelView, "#skipped": skippedView }[location.hash] ?? groupsView;
  const link = (hash, text, makes) => element("a", { href: hash, "aria-current": !id && makes === tab ? "page" : null }, text);
  fillWith(document.getElementById("tabs"),
    link("#groups", "All groups", groupsView),
    PAGE.toLabel.length > 0 && link("#label", `Label next (${PAGE.toLabel.length})`, labelView),
    PAGE.skipped.length > 0 && link("#skipped", `Skipped (${PAGE.skipped.length.toLocaleString("en")})`, skippedView));
  if (view) scrollPlaces.set(view.address, scrollY);
  view = id ? groupView(Number(id)) : tab();
  view.address = id ?? tab.name;
  fillWith(document.getElementById("view"), view.nodes);
  refresh();
  scrollTo(0, scrollPlaces.get(view.address) ?? 0);
  view.grid?.draw();
}

/** The keys of a group's grid. They act on the selection, or else on the photo in focus. */
function gridKeys() {
  const at = view.grid.focused(), row = view.rows[at];
  const rows = selected.size ? [...selected] : at === undefined ? [] : withBursts([row]);
  const enterGrid = document.activeElement === document.body && view.rows.length && (() => view.grid.focus(0));
  return {
    escape: () => select([]),
    arrowright: enterGrid,
    ...at !== undefined && { " ": event => toggle(row, event.shiftKey), enter: () => enlarge(row) },
    ...rows.length && { m: () => askWhereToMove(rows), c: () => confirmPhotos(rows) },
  };
}

function onKey(event) {
  if (QUESTION.open || event.altKey || event.target.matches("input:not([type=checkbox])")) return;
  const everywhere = { z: event.shiftKey ? redo : undo, y: redo };
  const keys = event.ctrlKey || event.metaKey
    ? { ...everywhere, a: view.group && !VIEWER.open && (() => select(view.rows)) }
    : { ...everywhere, ...VIEWER.open ? VIEWER_KEYS : view.group && gridKeys() };
  const respond = keys[event.key.toLowerCase()];
  if (!respond) return;
  event.preventDefault();
  respond(event);
}

document.getElementById("history").append(HISTORY.note, HISTORY.undo, HISTORY.redo, HISTORY.export);
history.scrollRestoration = "manual";
addEventListener("hashchange", openView);
addEventListener("keydown", onKey);
for (const kind of ["scroll", "resize"]) addEventListener(kind, () => view.grid?.draw());
restore();
openView();
