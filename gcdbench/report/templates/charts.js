// The charts. Each takes series as `figure` does, with the `entry` or `curve` that it draws.

const SCORE = PAGE.metric === "standard" || PAGE.scores[0] !== "ALL" ? PAGE.scores[0] : `${PAGE.metric} ALL`;
const SHAPES = ["circle", "square"];
const DASHES = ["solid", "dash", "dot", "dashdot"];
const TIME_TICKS = [[1, "s", [1, 2, 5, 10, 30]], [60, "min", [1, 2, 5, 10, 30]], [3600, "h", [1, 2, 5, 10, 20, 50, 100, 200]]]
  .flatMap(([unit, name, counts]) => counts.map(count => ({ at: Math.log10(count * unit), text: `${count} ${name}` })));

/** A marker that bears the series' number, as its key in the legend does. */
function numberedPoint(each, index, x, y) {
  return {
    meta: index, x: [x], y: [y], mode: "markers+text", text: [each.mark],
    textfont: { color: themed("panel"), size: 11 },
    marker: { size: 20, symbol: each.shape, color: themed(each.colour), line: { color: themed("panel"), width: 1 } },
  };
}

function timeChart(all) {
  const tell = ({ entry }) => `${SCORE} ${entry.score.toFixed(1)} in ${entry.time}`;
  const series = all.map(each => ({ ...each, figures: element("span", { class: "figures" }, each.entry.score.toFixed(1)) }));
  const xs = series.map(({ entry }) => Math.log10(Math.max(entry.seconds, 1)));
  const ys = series.map(({ entry }) => entry.score);
  const padded = (values, least) => {
    const low = Math.min(...values), high = Math.max(...values), margin = Math.max(least, (high - low) / 12);
    return [low - margin, high + margin];
  };
  return figure({
    title: `${SCORE} against time`,
    caption: "Time is that of one run alone, from a cold cache. Up and to the left is better.",
    series,
    draw(plot) {
      const range = padded(xs, 0.25), inRange = TIME_TICKS.filter(({ at }) => at > range[0] && at < range[1]);
      const stride = Math.ceil(inRange.length / (plot.parentElement.clientWidth / 80));
      const ticks = inRange.filter((_, at) => at % stride === 0);
      return {
        // Reversed, so that the rows at the top of the table are drawn over the others.
        traces: series.map((each, index) => numberedPoint(each, index, xs[index], ys[index])).reverse(),
        layout: {
          xaxis: axis("Time", { range, tickvals: ticks.map(tick => tick.at), ticktext: ticks.map(tick => tick.text), tickangle: 0 }),
          yaxis: axis(`${SCORE} (%)`, { range: padded(ys, 1) }),
        },
      };
    },
    // A point may hide others, so those are named with it.
    describe({ x, y, xaxis, yaxis }) {
      const isNear = (a, b, { range }) => Math.abs(a - b) < (range[1] - range[0]) / 80;
      return series.filter((_, at) => isNear(xs[at], x, xaxis) && isNear(ys[at], y, yaxis)).map(each => [each, tell(each)]);
    },
  });
}

function mistakesChart(all) {
  const parts = PAGE.metric === "standard"
    ? ["right", "another class of its kind", "old taken for new, or new for old"]
    : ["right", `wrong, by the ${PAGE.metric} metric`];
  const groups = ["Old", "New"].filter(group => all.some(({ entry }) => entry.mistakes[group]));
  const tell = ({ mistakes }, group) =>
    `${group} images: ${mistakes[group].map((share, at) => `${share.toFixed(1)}% ${parts[at]}`).join("; ")}.`;
  const series = all.map(each => ({
    ...each,
    colour: null,
    figures: element("span", { class: "spoken" }, Object.keys(each.entry.mistakes).map(group => ` ${tell(each.entry, group)}`)),
  }));
  return figure({
    title: "Where old and new images end up",
    kind: "bars",
    caption: parts.map((part, at) => element("span", {}, element("i", { class: "key small", style: `--key: var(--part${at})` }), part)),
    series,
    // Each bar lies level with its name in the legend, however many lines that takes.
    draw(plot, keys) {
      const frame = plot.parentElement.getBoundingClientRect(), boxes = keys.map(key => key.getBoundingClientRect());
      const traces = series.flatMap(({ entry }, index) => {
        const pieces = groups.flatMap((group, column) => (entry.mistakes[group] ?? []).map((share, part, shares) => ({
          group, share, part, base: 104 * column + shares.slice(0, part).reduce((sum, each) => sum + each, 0),
        })));
        const hasRoom = share => share * frame.width / (104 * groups.length) > 22;
        return {
          meta: index, type: "bar", orientation: "h", width: 20,
          y: pieces.map(() => boxes[index].top + boxes[index].height / 2 - frame.top),
          x: pieces.map(piece => piece.share),
          base: pieces.map(piece => piece.base),
          customdata: pieces.map(piece => piece.group),
          text: pieces.map(({ share }) => (hasRoom(share) ? share.toFixed(0) : "")),
          textposition: "inside", insidetextanchor: "middle", textangle: 0, textfont: { color: themed("ink"), size: 11 },
          marker: { color: pieces.map(piece => themed(`part${piece.part}`)) },
        };
      });
      const annotations = groups.map((group, column) => ({ text: `${group} (%)`, x: 104 * column + 50, y: 12, showarrow: false }));
      const hidden = range => ({ range, visible: false, fixedrange: true });
      return {
        traces,
        layout: {
          annotations, barmode: "overlay", dragmode: false, margin: { l: 0, r: 0, t: 0, b: 0 },
          xaxis: hidden([0, 104 * groups.length - 4]), yaxis: hidden([frame.height, 0]),
        },
      };
    },
    describe: ({ data, customdata }) => [[series[data.meta], tell(series[data.meta].entry, customdata)]],
  });
}

/** The points that have a value, with a gap between stages, whose losses have nothing in common. */
function curvePoints(curve, quantity) {
  const x = [], y = [];
  unpacked(curve.values[quantity]).forEach((value, at) => {
    if (curve.breaks.includes(at)) x.push(null), y.push(null);
    if (Number.isFinite(value)) x.push(at + 1), y.push(value);
  });
  return { x, y };
}

function curveChart(series, quantity, caption) {
  return figure({
    title: `${quantity} by epoch`,
    caption,
    series,
    draw() {
      const curves = series.map(each => curvePoints(each.curve, quantity));
      const lines = series.map((each, index) => {
        const namesakes = series.slice(0, index).filter(other => other.colour === each.colour).length;
        const line = { color: themed(each.colour), width: 2, dash: DASHES[namesakes % DASHES.length] };
        return { meta: index, ...curves[index], mode: curves[index].x.length < 15 ? "lines+markers" : "lines", line };
      });
      const ends = series.map((each, index) => numberedPoint(each, index, curves[index].x.at(-1), curves[index].y.at(-1)));
      const isShort = curves.every(({ x }) => x.at(-1) < 8);
      return {
        traces: [...lines, ...ends],
        layout: { xaxis: axis("Epoch", isShort ? { dtick: 1 } : {}), yaxis: axis(quantity === "Loss" ? quantity : `${quantity} (%)`) },
      };
    },
    describe: ({ data, x, y }) => [[series[data.meta], `${quantity} ${Number(y.toPrecision(4))} at epoch ${x}`]],
  });
}

/** By name, a maker of each chart of training that these series have values for. */
function curveCharts(series, caption) {
  const makers = new Map();
  for (const quantity of ["Loss", ...PAGE.scores]) {
    const having = series.filter(each => each.curve?.values[quantity]);
    if (having.length) makers.set(`${quantity} by epoch`, () => curveChart(having, quantity, caption));
  }
  return makers;
}

function featureMap({ tsne, classes, known, targets, matched, seed }) {
  const points = unpacked(tsne);
  const series = unique(targets).sort((a, b) => a - b).map((target, index) => ({
    name: classes[target],
    detail: target < known ? "old" : "new",
    colour: colourName(index),
    shape: target < known ? "circle small" : "triangle small",
    symbol: target < known ? "circle" : "triangle-up",
    images: [...targets.keys()].filter(image => targets[image] === target),
  }));
  return figure({
    title: "t-SNE of the features",
    kind: "map",
    caption: `t-SNE of seed ${seed}'s features of unlabelled images, coloured by true class: ● old, ▲ new.`,
    series,
    draw: () => ({
      traces: series.map(({ images, colour, symbol }, index) => ({
        meta: index, mode: "markers", marker: { size: 7, symbol, color: themed(colour) },
        x: images.map(image => points[2 * image]), y: images.map(image => points[2 * image + 1]),
      })),
      layout: { xaxis: { visible: false }, yaxis: { visible: false } },
    }),
    describe({ data, pointNumber }) {
      const each = series[data.meta];
      return [[each, `Its cluster is matched with ${classes[matched[each.images[pointNumber]]]}`]];
    },
  });
}

/** One of several charts, and buttons to choose it. `memory.chart` outlasts a change of filters. */
function chartChooser(makers, memory, ...beside) {
  const holder = element("div"), names = [...makers.keys()];
  const first = makers.has(memory.chart) ? memory.chart : names[0];
  function show(name) {
    discardFigures(holder);
    holder.replaceChildren(makers.get(name)());
  }
  if (first) show(first);
  return [element("div", { class: "choices" }, first && switcher("Chart", names, first, name => show(memory.chart = name)), beside), holder];
}
