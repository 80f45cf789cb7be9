// A plotly chart with its legend and tooltip.
//
// Both are the page's own elements, so a long name wraps and a keyboard reaches it. No user's text is
// ever handed to plotly, which would read it as markup.

const COLOURS = 10;
const DIMMED = 0.15;
const DRAWING_DELAY = 150; // In milliseconds, so that the next letter of a search does not wait for a chart.
const themed = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const colourName = index => `series${index % COLOURS}`;

/** It takes about a second to start, so the tables do not wait for it. */
function startedPlotly() {
  if (!window.Plotly) document.head.append(element("script", {}, document.getElementById("plotly-source").textContent));
  return Plotly;
}

// A figure is drawn when it nears the screen, and again after a change of width or theme.
const drawers = new WeakMap();
const nearScreen = new IntersectionObserver(changes => {
  for (const { target } of changes.filter(change => change.isIntersecting)) {
    nearScreen.unobserve(target);
    setTimeout(() => target.isConnected && drawers.get(target)(), DRAWING_DELAY);
  }
}, { rootMargin: "200px" });

function redrawFigures() {
  for (const plot of document.querySelectorAll(".plot")) nearScreen.observe(plot);
}

function discardFigures(container) {
  for (const plot of container.querySelectorAll(".plot")) {
    nearScreen.unobserve(plot);
    window.Plotly?.purge(plot);
  }
}

let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnWidth) redrawFigures();
  drawnWidth = innerWidth;
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redrawFigures);

function axis(title, more = {}) {
  const line = themed("line");
  return {
    title: { text: title, standoff: 10 },
    automargin: true, gridcolor: line, linecolor: line, zeroline: false, ...more,
  };
}

/**
 * Each of `series` has a `name`, a `detail`, a `colour`, and a `mark` and `shape` for its key.
 * `draw(plot, keys)` gives plotly's `layout` and `traces`. A trace's `meta` is its series' index.
 * `describe(point)` gives the tooltip, as pairs of a series and the figures to tell of it.
 */
function figure({ title, kind = "", series, draw, describe, caption }) {
  const plot = element("div", { class: "plot", role: "img", "aria-label": title });
  const tooltip = element("div", { class: "tooltip", role: "tooltip", hidden: "" });
  const frame = element("div", { class: "frame" }, plot, tooltip);
  const pinned = new Set();

  // A tap's tooltip stays until the next touch, though plotly reports the finger's leaving.
  let isTouched = false;
  for (const type of ["pointerdown", "pointerenter"]) {
    frame.addEventListener(type, event => {
      isTouched = event.pointerType !== "mouse";
      if (isTouched) tooltip.hidden = true;
    }, { capture: true });
  }

  function highlight(pointedAt) {
    const isLit = index => pinned.has(index) || index === pointedAt || (!pinned.size && pointedAt == null);
    const opacity = plot.data?.map(trace => (isLit(trace.meta) ? 1 : DIMMED));
    if (opacity?.some((value, at) => value !== (plot.data[at].opacity ?? 1))) Plotly.restyle(plot, { opacity });
  }

  function togglePin(index) {
    if (!pinned.delete(index)) pinned.add(index);
    keys[index].setAttribute("aria-pressed", pinned.has(index));
    highlight();
  }

  const keys = series.map((each, index) =>
    element("button", {
      type: "button",
      "aria-pressed": false,
      onclick: () => togglePin(index),
      onpointerenter: event => event.pointerType === "mouse" && highlight(index),
      onpointerleave: () => highlight(),
      onfocus: event => event.target.matches(":focus-visible") && highlight(index),
      onblur: () => highlight(),
    },
    each.colour && element("i", { class: `key ${each.shape ?? ""}`, style: `--key: var(--${each.colour})` }, each.mark),
    element("span", {}, element("span", { class: "name" }, each.name, " ", soft(each.detail)), each.figures)));

  function showTooltip({ points: [point], event }) {
    tooltip.replaceChildren(...describe(point).map(([each, figures]) =>
      element("p", {}, element("b", {}, each.name), " ", soft(each.detail), element("br"), figures)));
    tooltip.hidden = false;
    tooltip.style.left = 0; // So that it is measured at its full width.
    const box = frame.getBoundingClientRect(), { clientX, clientY } = event.changedTouches?.[0] ?? event;
    const left = Math.min(clientX - tooltip.offsetWidth / 2, box.right - tooltip.offsetWidth);
    const above = clientY - box.top - tooltip.offsetHeight - 16;
    tooltip.style.left = `${Math.max(left, frame.parentElement.getBoundingClientRect().left) - box.left}px`;
    tooltip.style.top = `${above < 0 ? clientY - box.top + 20 : above}px`;
  }

  drawers.set(plot, () => {
    const { traces, layout } = draw(plot, keys);
    tooltip.hidden = true;
    startedPlotly().newPlot(plot, traces.map(trace => ({ hoverinfo: "none", ...trace })), {
      width: frame.clientWidth,
      height: frame.clientHeight,
      margin: { l: 8, r: 16, t: 8, b: 8 },
      font: { family: getComputedStyle(plot).fontFamily, size: 12, color: themed("soft") },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      showlegend: false,
      hovermode: "closest",
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // A finger scrolls the page.
      ...layout,
    }, { displayModeBar: false, showTips: false });
    plot.on("plotly_hover", showTooltip);
    plot.on("plotly_click", showTooltip);
    plot.on("plotly_unhover", () => { tooltip.hidden ||= !isTouched; });
    highlight();
  });
  nearScreen.observe(plot);
  return element("figure", { class: `chart ${kind}` },
    element("div", { class: "beside" }, frame, element("div", { class: "legend", role: "group", "aria-label": "Legend" }, keys)),
    element("figcaption", {}, caption));
}
