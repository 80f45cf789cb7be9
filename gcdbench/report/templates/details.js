// The dialog with one row's seeds, commands, settings, curves and pictures.

const dialog = document.getElementById("details");
dialog.addEventListener("click", event => event.target === dialog && dialog.close());

function openDetails(table, row) {
  const entries = entriesOf(row), names = entries.map(entry => entry.group);
  const body = element("div"), distinction = soft("");
  function show(name) {
    const entry = entries[names.indexOf(name)];
    distinction.textContent = entry.distinction;
    discardFigures(body);
    body.replaceChildren(entryDetails(entry, row));
  }
  discardFigures(dialog);
  dialog.replaceChildren(
    element("div", { class: "top" },
      element("h2", { id: "details-title" }, labelOf(row), " ", distinction),
      button("Close", () => dialog.close(), { class: "plain" })),
    element("div", { class: "inside" },
      element("p", { class: "soft" }, table.title),
      table.datasets.length > 1 && switcher("Data set", names, names[0], show),
      body));
  show(names[0]);
  dialog.showModal();
  dialog.scrollTop = 0;
}

function entryDetails(entry, row) {
  const section = (title, content) => content && element("section", {}, element("h3", {}, title), content);
  const { seeds, pictures } = entry, commands = seeds.filter(seed => seed.command);
  const notes = [row.notes, ...entry.notes.filter(note => !row.notes.includes(note))].filter(Boolean);
  const curves = curveCharts(seeds.map(({ seed, curve }, index) =>
    ({ name: `Seed ${seed}`, mark: `${index + 1}`, colour: colourName(index), shape: "circle", curve })));
  return element("div", {},
    section("Seeds", seeds.length && seedTable(seeds)),
    section("Run it again", commands.length && commands.map(commandLine)),
    section("Notes", notes.length && element("ul", {}, notes.map(note => element("li", {}, note)))),
    section("Settings", entry.settings.length && pairs("settings", entry.settings)),
    section("Recipe", pairs("facts", entry.facts)),
    section("Training", curves.size && chartChooser(curves, {})),
    section("Features", pictures?.tsne && featureMap(pictures)),
    section("Sample images", pictures?.images?.length && sampleImages(pictures)),
    pictures?.missing && element("p", { class: "soft" }, pictures.missing));
}

function seedTable(seeds) {
  const line = (tag, first, numbers, last) => element("tr", {},
    element(tag, {}, first),
    numbers.map(text => element(tag, { class: "numeric" }, text ?? MISSING)),
    element(tag, { class: "hardware" }, last ?? MISSING));
  return scroller("Seeds", element("table", { class: "seeds" },
    element("thead", {}, line("th", "Seed", [...PAGE.scores, "Time"], "Hardware")),
    element("tbody", {}, seeds.map(seed => line("td", seed.seed, [...seed.scores, seed.time], seed.hardware)))));
}

function commandLine({ seed, command }) {
  const code = element("code", {}, command);
  async function copy({ target }) {
    getSelection().selectAllChildren(code);
    // Browsers give no clipboard to a page served without HTTPS.
    const isCopied = await navigator.clipboard?.writeText(command).then(() => true, () => false);
    target.textContent = isCopied ? "Copied" : "Selected";
  }
  return element("div", { class: "command" }, soft(`Seed ${seed}`), code, button("Copy", copy, { class: "plain", "aria-live": "polite" }));
}

function pairs(kind, items) {
  return element("dl", { class: kind }, items.map(([name, value, isChanged]) =>
    element("div", { class: isChanged ? "changed" : null },
      element("dt", {}, name, isChanged && [" ", element("small", {}, "changed")]),
      element("dd", {}, value))));
}

function sampleImages({ images, captions, classes, targets, matched, seed }) {
  const figures = images.map((address, at) => {
    const truth = classes[targets[at]];
    return element("figure", {},
      element("img", { src: address, alt: truth }),
      element("figcaption", {},
        matched[at] === targets[at]
          ? element("span", { class: "right" }, "✓\u00a0", breakable(truth, "_"))
          : [breakable(truth, "_"), " ", element("span", { class: "wrong" }, "→\u00a0", breakable(classes[matched[at]], "_"))],
        captions[at]?.length && element("ol", {}, captions[at].map(caption => element("li", {}, caption)))));
  });
  return [
    element("div", { class: captions[0]?.length ? "photos captioned" : "photos" }, figures),
    element("p", { class: "soft" }, `Each image's true class, and the class that the standard matching gives its cluster in seed ${seed}.`),
  ];
}
