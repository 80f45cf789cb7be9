// One table of the leaderboard, with the charts of its rows.

const ROWS_AT_FIRST = 30;
const ROWS_AT_A_TIME = 100;
const byAlphabet = new Intl.Collator("en", { numeric: true }).compare;

function sortedRows(table, rows) {
  if (!table.order) return rows;
  const { column, sign } = table.order, text = row => row.cells[column][0], value = row => row.cells[column][3];
  // Missing figures stay at the bottom in either direction.
  const byValue = (a, b) => (value(a) === null) - (value(b) === null) || sign * (value(a) - value(b));
  return [...rows].sort(table.columns[column].numeric ? byValue : (a, b) => sign * byAlphabet(text(a), text(b)));
}

function rowElement(table, row) {
  const cells = row.cells.slice(1).map(([text, spread, rank], at) =>
    element("td", { class: `${table.columns[at + 1].numeric ? "numeric " : ""}rank${rank}` },
      element("span", { class: "mean" }, text),
      spread && element("span", { class: "spread" }, ` ±${spread}`)));
  return element("tr", { "data-kind": row.kind },
    element("th", { scope: "row" },
      button(breakable(labelOf(row), "="), () => openDetails(table, row), { "aria-haspopup": "dialog" }),
      element("small", {}, row.distinction)),
    cells,
    table.hasNotes && element("td", { class: "notes soft" }, row.notes));
}

/** The section of a table, with the rows that pass the filters. The table keeps a reader's choices. */
function tableSection(table, passing) {
  const body = element("tbody"), charts = element("div", { class: "panel charts" });
  const more = button("", () => {
    const firstNew = table.limit;
    table.limit += ROWS_AT_A_TIME;
    fill();
    body.rows[firstNew].querySelector("button").focus();
  }, { class: "plain more" });

  function sortBy(column) {
    const first = table.columns[column].numeric ? -1 : 1;
    table.order = { column, sign: table.order?.column === column ? -table.order.sign : first };
    fill();
  }

  const headings = table.columns.map(({ heading, numeric }, column) =>
    element("th", { scope: "col", class: numeric ? "numeric" : null }, button(heading, () => sortBy(column))));

  function fill() {
    const rows = sortedRows(table, passing), shown = rows.slice(0, table.limit);
    body.replaceChildren(...shown.map((row, at) => {
      row.element ??= rowElement(table, row);
      row.element.classList.toggle("starts", !table.order && row.cells[1][0] !== shown[at - 1]?.cells[1][0]);
      return row.element;
    }));
    headings.forEach((heading, column) => {
      heading.ariaSort = table.order?.column !== column ? null : table.order.sign > 0 ? "ascending" : "descending";
    });
    more.hidden = shown.length === rows.length;
    more.textContent = `Show more rows (${shown.length} of ${rows.length} shown)`;
    fillCharts(charts, table, rows);
  }

  table.limit ??= ROWS_AT_FIRST;
  table.hasNotes ??= table.rows.some(row => row.notes);
  fill();
  const groups = table.datasets.length > 1 && element("tr", {},
    table.groups.map(([name, colspan]) => element(name ? "th" : "td", { colspan, class: name ? "group" : null }, name)));
  return element("section", { class: "board" },
    element("h2", { tabindex: -1 }, table.title),
    element("div", { class: "panel" },
      scroller(table.title, element("table", { class: groups ? "wide" : null },
        element("thead", {}, groups, element("tr", {}, headings, table.hasNotes && element("th", { scope: "col" }, "Notes"))),
        body)),
      more,
      element("p", { class: "soft" }, table.footnotes.join(" "))),
    charts);
}

/** The series of one data set. Colours follow the whole table, so that a filter does not move them. */
function seriesOf(table, rows, group) {
  table.methods ??= unique(table.rows.map(row => entriesOf(row)[0].method));
  table.backbones ??= unique(table.rows.map(row => entriesOf(row)[0].backbone));
  return rows
    .flatMap(row => entriesOf(row).filter(entry => entry.group === group).map(entry => ({ row, entry })))
    .map(({ row, entry }, index) => ({
      entry,
      name: labelOf(row),
      detail: entry.distinction,
      mark: `${index + 1}`,
      colour: colourName(table.methods.indexOf(entry.method)),
      shape: SHAPES[table.backbones.indexOf(entry.backbone) % SHAPES.length],
      curve: entry.seeds[0].curve,
    }));
}

function fillCharts(panel, table, allRows) {
  // A quoted row has no run, and an oracle row's time and curve are those of its plain row.
  const rows = allRows.filter(row => row.kind !== "quoted" && row.kind !== "oracle");
  const present = new Set(rows.flatMap(entriesOf).map(entry => entry.group));
  const names = table.datasets.filter(group => present.has(group));
  const name = names.includes(table.dataset) ? table.dataset : names[0];
  const all = seriesOf(table, rows, name), series = all.slice(0, table.limit);
  const timed = series.filter(({ entry }) => entry.seconds !== null);
  const mixed = series.filter(({ entry }) => Object.keys(entry.mistakes).length);
  const makers = new Map([
    ...(timed.length ? [[`${SCORE} against time`, () => timeChart(timed)]] : []),
    ...(mixed.length ? [["Old and new", () => mistakesChart(mixed)]] : []),
    ...curveCharts(series, "Each row's first seed. Methods define their losses differently, so those compare only in shape."),
  ]);
  const datasets = table.datasets.length > 1 && switcher("Data set", names, name, chosen => {
    table.dataset = chosen;
    fillCharts(panel, table, allRows);
    panel.querySelector("[aria-label='Data set'] [aria-pressed=true]").focus();
  });
  discardFigures(panel);
  panel.hidden = !makers.size && names.length < 2;
  panel.replaceChildren(...chartChooser(makers, table, datasets));
  if (series.length < all.length) panel.append(element("p", { class: "soft" }, `Drawn from the first ${series.length} of ${all.length} rows.`));
}
