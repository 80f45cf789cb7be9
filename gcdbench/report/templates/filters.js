// The search box and the filters. Their state is kept in the address, so a link shares a view.

const FILTERS = { dataset: "Data set", protocol: "Protocol", preset: "Preset", backbone: "Backbone", method: "Method" };
const searchBox = element("input", { type: "search", placeholder: "Search", "aria-label": "Search" });
const boxes = Object.fromEntries(Object.keys(FILTERS).map(key => [key,
  unique(PAGE.entries.map(entry => entry[key])).sort(byAlphabet).map(value => element("input", { type: "checkbox", value })),
]));
const chosenValues = key => boxes[key].filter(box => box.checked).map(box => box.value);

function menu(summary, items) {
  const made = element("details", { class: "menu", name: "menu" }, element("summary", {}, summary), element("div", {}, items));
  made.addEventListener("keydown", event => {
    if (event.key !== "Escape") return;
    made.open = false;
    made.firstChild.focus();
  });
  for (const type of ["click", "focusin"]) {
    document.addEventListener(type, event => made.contains(event.target) || (made.open = false));
  }
  return made;
}

const tallies = Object.fromEntries(Object.keys(FILTERS).map(key => [key, element("span", { class: "tally" })]));
const filterMenus = Object.entries(FILTERS).map(([key, title]) =>
  menu([title, tallies[key]], boxes[key].map(box => element("label", {}, box, box.value))));

function setFilters(query) {
  const state = new URLSearchParams(query);
  searchBox.value = state.get("search") ?? "";
  for (const key in FILTERS) for (const box of boxes[key]) box.checked = state.getAll(key).includes(box.value);
}

function filterQuery() {
  const pairs = Object.keys(FILTERS).flatMap(key => chosenValues(key).map(value => [key, value]));
  return new URLSearchParams(searchBox.value ? [...pairs, ["search", searchBox.value]] : pairs).toString();
}

function searchedText(table, row) {
  const settings = entriesOf(row).flatMap(entry => [entry.dataset, ...entry.settings.map(([key, value]) => `${key}=${value}`)]);
  return [table.title, labelOf(row), row.distinction, row.notes, ...settings].join(" ").toLowerCase();
}

/** From a table to its rows that pass every filter, and hold every word of the search. */
function rowFilter() {
  const chosen = Object.keys(FILTERS).map(key => [key, chosenValues(key)]).filter(([, values]) => values.length);
  const words = searchBox.value.toLowerCase().split(/\s+/).filter(Boolean);
  return table => table.rows.filter(row =>
    chosen.every(([key, values]) => values.includes(PAGE.entries[row.entries[0]][key]))
    && words.every(word => (row.text ??= searchedText(table, row)).includes(word)));
}
