// A grid that holds only the cells near the screen, so that its length costs nothing.

const GAP = 10, SPARE_LINES = 2;
const MOST_DRAWN_WHOLE = 100;  // The browser's own search finds only what is drawn.
const TALLEST = 8e6;  // Browsers cut off what is much taller.

class Grid {
  /** `cell(item)` makes a cell. Its height is `shape` times its width, and `caption` pixels more. */
  constructor({ label, cell, leastWidth, shape, caption }) {
    Object.assign(this, { cell, leastWidth, shape, caption, items: [], cells: new Map() });
    this.box = element("div", { class: "grid", role: "list", "aria-label": label, onkeydown: event => this.onKey(event) });
  }

  /** The focus stays at its place, so that the keyboard carries on with the next photo. */
  show(items) {
    const focused = this.focused();
    this.items = items;
    this.cells.clear();
    this.box.replaceChildren();
    this.draw();
    if (focused !== undefined) this.focusIfDrawn(Math.min(focused, items.length - 1));
  }

  measure() {
    const room = this.box.clientWidth + GAP;
    this.columns = Math.max(1, Math.floor(room / (this.leastWidth() + GAP)));
    do {
      this.width = room / this.columns - GAP;
      this.pitch = Math.round(this.width * this.shape) + this.caption + GAP;
      this.lines = Math.ceil(this.items.length / this.columns);
    } while (this.lines * this.pitch > TALLEST && ++this.columns);
    this.box.style.height = `${this.lines * this.pitch}px`;
  }

  draw() {
    this.measure();
    const above = -this.box.getBoundingClientRect().top;
    const spare = this.items.length <= MOST_DRAWN_WHOLE ? Infinity : SPARE_LINES;
    const first = Math.max(0, Math.floor(above / this.pitch) - spare) * this.columns;
    const lastLine = Math.max(0, Math.ceil((above + innerHeight) / this.pitch)) + spare;
    const end = Math.min(this.items.length, lastLine * this.columns);
    for (const [at, cell] of this.cells) {
      if (at >= first && at < end) continue;
      cell.remove();
      this.cells.delete(at);
    }
    // Backwards, so that each new cell can go before the next and the tab order stays right.
    for (let at = end - 1; at >= first; at--) {
      if (!this.cells.has(at)) {
        this.cells.set(at, this.cell(this.items[at]));
        this.box.insertBefore(this.cells.get(at), this.cells.get(at + 1) ?? null);
      }
      Object.assign(this.cells.get(at).style, {
        left: `${at % this.columns * (this.width + GAP)}px`,
        top: `${Math.floor(at / this.columns) * this.pitch}px`,
        width: `${this.width}px`,
        height: `${this.pitch - GAP}px`,
      });
    }
  }

  focused() {
    return [...this.cells].find(([, cell]) => cell.contains(document.activeElement))?.[0];
  }

  focusIfDrawn(at) {
    this.cells.get(at)?.querySelector("button, a").focus({ preventScroll: true });
  }

  focus(at) {
    if (!this.cells.has(at)) {
      scrollBy(0, this.box.getBoundingClientRect().top + Math.floor(at / this.columns) * this.pitch - innerHeight / 3);
      this.draw();
    }
    this.focusIfDrawn(at);
    this.cells.get(at)?.scrollIntoView({ block: "nearest" });
  }

  onKey(event) {
    const { columns, items } = this;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -Infinity, End: Infinity }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.focus(Math.max(0, Math.min(items.length - 1, this.focused() + step)));
  }
}
