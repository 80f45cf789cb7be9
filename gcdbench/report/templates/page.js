// Puts the page together, and again after each change of the filters.

const TABLES_AT_A_TIME = 10;
const boards = document.getElementById("boards");
const status = element("span", { class: "soft", role: "status" });
const contents = element("nav", { "aria-label": "Tables" });
const contentsMenu = menu("Go to", contents);
const clear = button("Clear", () => {
  setFilters("");
  applyFilters();
  searchBox.focus({ preventScroll: true });
}, { class: "plain" });

// An entry is named as in its data set's own table, since a row's facts may differ between data sets.
for (const { rows, datasets } of PAGE.boards.flatMap(board => board.parts)) {
  for (const row of rows) Object.assign(entriesOf(row)[0], { group: datasets[0], distinction: row.distinction });
}

/** Data sets stand side by side if there is room, and the filters leave rows in each of them. */
function passingTables() {
  const passing = rowFilter();
  return PAGE.boards.flatMap(({ parts, whole }) => {
    const left = parts.map(table => ({ table, rows: passing(table) })).filter(({ rows }) => rows.length);
    if (!whole || PHONE.matches || left.length < parts.length) return left;
    const entries = new Set(left.flatMap(({ rows }) => rows.flatMap(row => row.entries)));
    return { table: whole, rows: whole.rows.filter(row => row.entries.some(entry => entries.has(entry))) };
  });
}

function showTables() {
  const tables = passingTables(), sections = [];
  const more = button("Show more tables", () => goTo(sections.length), { class: "plain more" });

  function showUpTo(count) {
    const added = tables.slice(sections.length, count).map(({ table, rows }) => tableSection(table, rows));
    sections.push(...added);
    more.before(...added);
    more.hidden = sections.length === tables.length;
  }

  function goTo(index) {
    contentsMenu.open = false;
    if (index >= sections.length) showUpTo(index + TABLES_AT_A_TIME);
    sections[index].scrollIntoView();
    sections[index].firstChild.focus({ preventScroll: true });
  }

  discardFigures(boards);
  boards.replaceChildren(tables.length ? "" : element("p", { class: "panel" }, "No row passes these filters."), more);
  showUpTo(TABLES_AT_A_TIME);
  contents.replaceChildren(...tables.map(({ table }, index) => button(table.title, () => goTo(index))));
  contentsMenu.hidden = tables.length < 2;
  status.textContent = `${counted(tables.reduce((sum, { rows }) => sum + rows.length, 0), "row")} in ${counted(tables.length, "table")}`;
  for (const key in FILTERS) tallies[key].textContent = chosenValues(key).length || "";
  clear.hidden = !filterQuery();
}

function applyFilters() {
  history.replaceState(null, "", `#${filterQuery()}`);
  showTables();
  scrollTo(0, Math.min(scrollY, document.querySelector("header").offsetHeight));
}

function followAddress() {
  setFilters(location.hash.slice(1));
  showTables();
}

const filterBar = document.getElementById("filters");
filterBar.append(searchBox, ...filterMenus, contentsMenu, clear, status);
filterBar.addEventListener("input", applyFilters);
addEventListener("hashchange", followAddress);
PHONE.addEventListener("change", showTables);
followAddress();
