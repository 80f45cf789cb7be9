// How a photo and a group look in a grid.

const tag = (text, kind = "") => element("span", { class: `tag ${kind}` }, text);

function reasonTag(row) {
  const reason = state.reasons[row], percent = `${Math.floor(100 * PAGE.confidences[row] + 1e-6)}%`;
  if (reason === GUESS) return isDoubtful(row) ? tag(`${percent} doubtful`, "doubtful") : tag(percent);
  const isMoved = groupAt(row) !== state.now(PAGE.homes[row]);
  return tag({ [EARLIER]: "labelled", [EXAMPLE]: "example", [DECIDED]: isMoved ? "moved" : "confirmed" }[reason], "kept");
}

function burstTag(row) {
  const frames = burstAt(row);
  return frames.length > 1 && tag(`burst ${frames.indexOf(row) + 1}/${frames.length}`);
}

/** A long path loses its start, since the end tells photos apart. */
const fileName = row => element("div", { class: "file", title: PAGE.files[row] }, element("bdi", { dir: "ltr" }, PAGE.files[row]));

function photoTile(row) {
  const onclick = event => selected.size || event.shiftKey || event.ctrlKey || event.metaKey ? toggle(row, event.shiftKey) : enlarge(row);
  return element("div", { class: "tile", role: "listitem", "data-row": row },
    button(picture(row, PAGE.files[row]), onclick, { class: "photo" }),
    element("label", { class: "pick" }, element("input", {
      type: "checkbox", tabindex: -1, checked: selected.has(row) ? "" : null,
      "aria-label": `Select ${PAGE.files[row]}`, onclick: event => toggle(row, event.shiftKey),
    })),
    element("div", { class: "caption" }, fileName(row), element("div", { class: "tags" }, reasonTag(row), burstTag(row))));
}

function sizeOf(group) {
  const doubtful = group.rows.filter(isDoubtful).length;
  return counted(group.rows.length, "photo") + (doubtful ? `, ${doubtful.toLocaleString("en")} doubtful` : "");
}

function groupCard(group) {
  const [suggestion] = suggestionsFor(group);
  return element("div", { class: "card", role: "listitem" },
    element("a", { href: `#group-${group.id}` },
      strip(typicalOf(group, 3)),
      element("div", { class: "caption" },
        element("b", { class: group.name === null ? "new" : null }, titleOf(group)),
        soft(sizeOf(group)),
        group.name === null && soft(suggestion ? `No name. The model suggests: ${suggestion}` : "No name"))));
}
