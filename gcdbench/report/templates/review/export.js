// The labels file for the next run. See data/spreadsheets.py for how it is read.

const EXPORT_NAME = "reviewed-labels.csv";

function csvCell(text) {
  const guarded = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",;\t\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

/** The reader trims a cell, and takes an apostrophe before a formula for our guard. */
const exportedPath = file => /^([\s\p{Cc}]|'[=+\-@\t\r])/u.test(file) ? `./${file}` : file;

/** The label of each group that has labelled photos. One without a name gets a stand-in. */
function exportedLabels(rows) {
  const earlier = PAGE.groups.slice(0, PAGE.known);
  const taken = new Set([...earlier, ...liveGroups().map(titleOf)].map(spellingOf));
  let number = 0;
  const standIn = () => taken.has(spellingOf(`Unnamed ${++number}`)) ? standIn() : `Unnamed ${number}`;
  const ids = unique(rows.map(row => state.groupOf[row])).sort((a, b) => a - b);
  return new Map(ids.map(id => [id, state.groups[id].name ?? standIn()]));
}

function download(rows, labels) {
  const lines = rows.map(row => `${csvCell(exportedPath(PAGE.files[row]))},${csvCell(labels.get(state.groupOf[row]))}\n`);
  const address = URL.createObjectURL(new Blob(["file,label\n", lines.sort().join("")], { type: "text/csv" }));
  element("a", { href: address, download: EXPORT_NAME }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
  work.isExported = true;
  store();
  showHistory();
}

function askToExport() {
  const rows = ROWS.filter(row => state.reasons[row] !== GUESS), labels = exportedLabels(rows);
  const tally = (reason, text) => {
    const count = rows.filter(row => state.reasons[row] === reason).length;
    return count > 0 && element("li", {}, `${counted(count, "photo")} ${text}`);
  };
  const standIns = [...labels].filter(([id]) => state.groups[id].name === null)
    .map(([id, label]) => `${titleOf(state.groups[id])} as “${label}”`);
  const renamed = PAGE.groups.slice(0, PAGE.known).map((name, id) => [name, state.now(id).name])
    .filter(([before, now]) => before !== now).map(([before, now]) => `“${before}” to “${now}”`);
  const save = button(`Download ${EXPORT_NAME}`, () => download(rows, labels), { class: "main" });
  ask("Export labels",
    element("p", {}, `The file labels ${counted(rows.length, "photo")}. The next run places the others afresh.`),
    element("ul", {},
      tally(EARLIER, "with an earlier label"),
      tally(DECIDED, "that you moved or confirmed"),
      tally(EXAMPLE, "marked “example”, to hold the groups and bursts that you worked on")),
    standIns.length > 0 && element("p", {}, `Groups without a name are kept under a stand-in, which you can rename later: ${standIns.join(", ")}.`),
    element("p", {}, PAGE.outsideLabels
      ? "Some of your example photos lie outside this folder, so they are not in the file. Pass your earlier labels first, and this file after them:"
      : "Run again with this file in place of your earlier labels:"),
    element("pre", {}, `gcdbench discover PHOTOS ${PAGE.outsideLabels ? "--labels EARLIER " : ""}--labels ${EXPORT_NAME}`),
    PAGE.outsideLabels && renamed.length > 0 && element("p", { class: "warning" },
      `Rename ${renamed.join(", ")} in your earlier labels too, or the examples outside this folder will bring the old name back.`),
    element("div", { class: "actions" }, save));
  save.focus();
}
