// The page's data, and what every script needs. The scripts share one scope, in the template's order.

const PAGE = JSON.parse(document.getElementById("data").textContent);
const PHONE = matchMedia("(max-width: 700px)");
const MISSING = "–";

/** Strings among the children become text, never markup. Empty children are left out. */
function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value != null) made.setAttribute(name, value);
  }
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

const soft = text => element("span", { class: "soft" }, text);
const button = (text, onclick, attributes = {}) =>
  element("button", { type: "button", onclick, ...attributes }, text);
/** The text, with places where a line may break after each `after`. */
const breakable = (text, after) => text.split(new RegExp(`(?<=${after})`)).map(piece => [piece, element("wbr")]);
const unique = values => [...new Set(values)];
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const labelOf = row => row.cells[0][0];
const entriesOf = row => row.entries.map(number => PAGE.entries[number]);

function unpacked(base64) {
  return new Float32Array(Uint8Array.from(atob(base64), letter => letter.charCodeAt(0)).buffer);
}

/** A row of buttons, of which one is pressed. */
function switcher(label, names, chosen, choose) {
  const buttons = names.map(name =>
    button(name, event => {
      for (const other of buttons) other.setAttribute("aria-pressed", other === event.target);
      choose(name);
    }, { "aria-pressed": name === chosen }));
  return element("div", { class: "switcher", role: "group", "aria-label": label }, buttons);
}

/** A box for a table that may be wider than the screen. The arrow keys scroll it. */
function scroller(label, table) {
  return element("div", { class: "scroll", role: "region", tabindex: 0, "aria-label": label }, table);
}
