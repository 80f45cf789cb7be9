// The four views. Each is { nodes, update(), rows }, with the `grid` and `group` that it shows.

let groupFilter = "", tileSize = "Medium";
const TILE_WIDTHS = { Small: [150, 100], Medium: [240, 150], Large: [380, 300] };  // Desktop, phone.

const fillWith = (box, ...children) => box.replaceChildren(...children.flat().filter(Boolean));

function groupsView() {
  const summary = element("p", { class: "soft" });
  const grid = new Grid({ label: "Groups", cell: groupCard, leastWidth: () => 300, shape: 0.42, caption: 76 });
  const search = textBox("Find a group", { type: "search", value: groupFilter, oninput: update });
  function update() {
    const spelling = spellingOf(tidied(groupFilter = search.value));
    const fitting = state.shown.filter(group => spellingOf(titleOf(group)).includes(spelling));
    const unnamed = state.shown.filter(group => group.name === null).length;
    summary.textContent = !fitting.length ? "No group has such a name."
      : `${counted(ROWS.length, "photo")} in ${counted(state.shown.length, "group")}, ${unnamed.toLocaleString("en")} without a name. Open a group to check, name or merge it, and export your labels when you are done.`;
    grid.show(fitting);
  }
  return { nodes: [element("div", { class: "tools" }, summary, search), grid.box], grid, rows: [], update };
}

function groupView(id) {
  const head = element("section", { class: "panel group" });
  const grid = new Grid({ label: "Photos", cell: photoTile, leastWidth: () => TILE_WIDTHS[tileSize][+PHONE.matches], shape: 0.75, caption: 52 });
  const resize = size => {
    tileSize = size;
    grid.draw();
  };
  const tools = element("div", { class: "tools" },
    button("Select all", () => select(made.rows)),
    ROWS.some(row => sceneOf(row).length > 1) && checkBox("Bursts move together", {
      checked: burstsTogether ? "" : null, onchange: event => { burstsTogether = event.target.checked; },
    }),
    element("span", { class: "soft keys" }, "Arrows go from photo to photo. Enter enlarges, Space selects, M moves, C confirms, Z undoes."),
    switcher("Size of pictures", Object.keys(TILE_WIDTHS), tileSize, resize));
  const made = {
    nodes: [head, tools, grid.box], grid,
    update() {
      // Undo may have taken away the group.
      if (!state.groups[id]) return location.replace("#groups");
      made.group = state.now(id);
      made.rows = made.group.rows;
      fillWith(head, groupHead(made.group));
      grid.show(made.rows);
    },
    rows: [],
  };
  return made;
}

function groupHead(group) {
  const at = state.shown.indexOf(group), suggestions = suggestionsFor(group);
  const link = (other, text, label) => other && element("a", { class: "button", href: `#group-${other.id}`, "aria-label": label, title: titleOf(other) }, text);
  return [
    element("div", {},
      element("h2", { class: group.name === null ? "new" : null, tabindex: -1 }, titleOf(group)),
      element("p", { class: "soft" }, group.rows.length ? `${sizeOf(group)}. The most doubtful come first.` : "No photos."),
      element("div", { class: "actions" },
        button(group.name === null ? "Name…" : "Rename…", () => askForName(group), { class: group.name === null ? "main" : null }),
        button("Merge into…", () => askWhereToMerge(group)),
        link(state.shown[at - 1], "←", "Previous group"),
        link(state.shown[at + 1], "→", "Next group")),
      suggestions.length > 0 && element("div", { class: "suggestions" },
        element("p", { class: "soft" }, "Model-made suggestions, which may be wrong. One becomes the name only if you pick it."),
        suggestions.map(name => button(name, () => askForName(group, name))))),
    group.rows.length > 0 && element("div", { class: "typical" }, soft("Typical photos"), strip(typicalOf(group, 3))),
  ];
}

function labelCard(row) {
  const fault = faultLine(), tags = element("div", { class: "tags" }), box = textBox("Label", { list: "class-names" });
  function submit() {
    const choice = destination(box.value);
    if ((fault.textContent = choice.fault ?? "")) return;
    movePhotos(withBursts([row]), choice, title => `Labelled ${PAGE.files[row]} as ${title}.`);
    card.nextElementSibling?.querySelector("input").focus();
  }
  const card = element("div", { class: "tile", role: "listitem" },
    button(picture(row, PAGE.files[row]), () => enlarge(row), { class: "photo" }),
    element("div", { class: "caption" }, fileName(row), tags, form(submit, box, element("button", {}, "Save")), fault));
  let shownLabel = "";
  card.update = () => {
    const label = state.reasons[row] === DECIDED ? titleOf(groupAt(row)) : "";
    if (label !== shownLabel) box.value = shownLabel = label;  // Otherwise what is being typed stays.
    fillWith(tags, label ? tag("saved", "kept") : soft(`Now in ${titleOf(groupAt(row))}`), burstTag(row));
  };
  return card;
}

function labelView() {
  const cards = PAGE.toLabel.map(labelCard), names = element("datalist", { id: "class-names" });
  return {
    nodes: [
      element("p", { class: "soft tools" }, "Labels for these photos would help the next run most, the first most of all. Type a name and press Enter. Skip those that you cannot tell."),
      element("div", { class: "to-label", role: "list" }, cards), names,
    ],
    rows: PAGE.toLabel,
    update() {
      fillWith(names, state.shown.filter(group => group.name !== null).map(group => element("option", { value: group.name })));
      for (const card of cards) card.update();
    },
  };
}

function skippedView() {
  const intro = element("p", { class: "soft tools" }, "These files could not be read, so they are in no group.");
  return { nodes: [intro, element("pre", { class: "panel" }, PAGE.skipped.join("\n"))], rows: [], update() {} };
}
