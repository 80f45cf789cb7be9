// Selecting photos, and what can be done with them.

const selected = new Set();
let burstsTogether = true, lastToggled = null;

const withBursts = rows => burstsTogether ? unique(onePerBurst(rows).flatMap(burstAt)) : rows;
const onePerBurst = rows => [...new Map(rows.map(row => [PAGE.scenes[row] * state.groups.length + state.groupOf[row], row])).values()];

function toggle(row, isRange = false) {
  const ends = [view.rows.indexOf(lastToggled), view.rows.indexOf(row)];
  const range = isRange && ends[0] >= 0 ? view.rows.slice(Math.min(...ends), Math.max(...ends) + 1) : [row];
  const isAdded = isRange || !selected.has(row);
  for (const each of withCopies(withBursts(range))) isAdded ? selected.add(each) : selected.delete(each);
  lastToggled = row;
  showSelection();
}

function select(rows) {
  selected.clear();
  for (const row of rows) selected.add(row);
  showSelection();
}

function showSelection() {
  for (const tile of document.querySelectorAll(".tile:has(.pick)")) {
    tile.querySelector(".pick input").checked = selected.has(Number(tile.dataset.row));
  }
  const bar = document.getElementById("selection"), rows = [...selected];
  bar.hidden = !rows.length;
  bar.replaceChildren(
    element("b", {}, `${rows.length.toLocaleString("en")} selected`),
    button("Move to…", () => askWhereToMove(rows), { class: "main" }),
    button("Confirm", () => confirmPhotos(rows)),
    ...rows.some(row => state.chosen[row] !== UNDECIDED) ? [button("Reset", () => reset(rows), { title: "Take back what you decided about these photos" })] : [],
    button("Deselect", () => select([])));
}

/** The rows must be of one group. */
function confirmPhotos(rows) {
  const group = groupAt(rows[0]);
  act(`Confirmed ${counted(rows.length, "photo")} as ${titleOf(group)}.`, placing(rows, group.id));
}

function reset(rows) {
  act(`Reset ${counted(rows.length, "photo")}.`, placing(rows, UNDECIDED));
}

/** To a group, or to a new one with the given name, which may be null. */
function movePhotos(rows, { group, name }, wording = title => `Moved ${counted(rows.length, "photo")} to ${title}.`) {
  const title = group ? titleOf(group) : name ?? "a new group";
  const steps = group ? [placing(rows, group.id)] : [["add", name], placing(rows, state.groups.length)];
  act(wording(title), ...steps);
}
