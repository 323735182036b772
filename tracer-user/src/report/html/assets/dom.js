// Helpers that every part of the page uses. Names from the traced program only ever become text nodes.

const report = JSON.parse(document.getElementById("report").textContent);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => html("p", { class: "note" }, text);
const swatch = (colour) => html("i", { class: "swatch", style: `background: var(--${colour})` });
const largest = (values) => values.reduce((most, value) => (value > most ? value : most), 0);

function card(title, controls, ...body) {
  return html("section", { class: "card" }, html("div", { class: "head" }, html("h2", {}, title), controls), ...body);
}

/** Calls `draw(width)` now, and whenever the width changes. */
function whenSized(node, draw) {
  let drawn = 0;
  const redraw = () => node.clientWidth > 0 && node.clientWidth !== drawn && draw((drawn = node.clientWidth));
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(node);
  queueMicrotask(redraw);
  return node;
}

/** The reader's sorts, filters and choices. They are kept in the tab's history entry, which outlives a reload. */
const choices = {
  all: history.state ?? {},
  get(key) {
    return this.all[key] ?? {};
  },
  set(key, value) {
    this.all[key] = value;
    this.save();
  },
  save() {
    try {
      history.replaceState(this.all, "");
    } catch {
      // Browsers limit how often a page may do this. The next change saves everything again.
    }
  },
};

/** What a filter or a search looks for. */
const needle = (typed) => typed.trim().toLowerCase();

/** Makes a `keydown` listener from an action for each key. It leaves the browser's own shortcuts alone. */
const keys = (actions) => (event) => {
  if (!actions[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  actions[event.key](event);
};

const tip = {
  node: document.getElementById("tip"),
  /** The element that the tooltip stays beside, when the keyboard opened it. */
  anchor: null,
  open(lines, anchor) {
    this.anchor = anchor;
    this.node.setAttribute("aria-live", anchor ? "polite" : "off");
    this.node.hidden = false;
    this.node.replaceChildren(...lines.map((line) => html("div", {}, line)));
  },
  place({ left, top, bottom }) {
    this.node.style.left = "0";
    const { offsetWidth: width, offsetHeight: height } = this.node;
    const beside = (before, after, size, room) => `${Math.max(4, after + size + 24 > room ? before - size - 14 : after + 14)}px`;
    this.node.style.left = beside(left, left, width, innerWidth);
    this.node.style.top = beside(top, bottom, height, innerHeight);
  },
  atPointer({ clientX, clientY }, lines) {
    this.open(lines, null);
    this.place({ left: clientX, top: clientY, bottom: clientY });
  },
  atNode(node, lines) {
    this.open(lines, node);
    this.follow();
  },
  follow() {
    if (this.anchor) this.place(this.anchor.getBoundingClientRect());
  },
  hide() {
    this.node.hidden = true;
    this.anchor = null;
  },
};
addEventListener("scroll", () => tip.follow(), true);
addEventListener("keydown", (event) => event.key === "Escape" && tip.hide());

/** Listeners that show `lines()` while the pointer or the keyboard's focus is on an element. */
const tooltip = (lines) => ({
  onmousemove: (event) => tip.atPointer(event, lines()),
  onmouseleave: () => tip.hide(),
  onfocus: ({ target }) => target.matches(":focus-visible") && tip.atNode(target, lines()),
  onblur: () => tip.hide(),
});

/** Of `items`, the one with the least `distance`. Those at a negative distance do not count. */
function nearest(items, distance) {
  return items.reduce((best, item) => (distance(item) >= 0 && (!best || distance(item) < distance(best)) ? item : best), null);
}

/** Draws a stack. A run of framework frames is a `details`, which a click, Enter and Space all open. */
function stackList(index) {
  const { frames, folds, place, end } = report.stacks[index];
  const item = (at) => {
    const [name, source, kind] = report.frames[frames[at]];
    if (folds[at]) {
      const hidden = Array.from({ length: folds[at] }, (_, inside) => item(at + 1 + inside));
      return html("li", { class: "fold" }, html("details", {}, html("summary", {}, name), html("ol", {}, hidden)));
    }
    return html("li", { class: at === place ? "place" : kind }, name, source && [" ", html("span", {}, source)]);
  };
  const items = [];
  for (let at = 0; at < frames.length; at += 1 + (folds[at] ?? 0)) items.push(item(at));
  return html("ol", { class: "stack" }, items, end && html("li", { class: "group" }, end));
}

const digits = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: value < 1000 ? 3 : 21 });

function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let step = 0;
  for (; Math.abs(value) >= 1023.95 && step < units.length - 1; step++) value /= 1024;
  return `${value.toFixed(step ? 1 : 0)} ${units[step]}`;
}

function duration(ns) {
  const seconds = Math.round(ns / 1e9);
  const two = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)}h ${two(seconds / 60)}m`;
  if (seconds >= 60) return `${Math.floor(seconds / 60)}m ${two(seconds)}s`;
  const [unit, scale] = [["ns", 1], ["µs", 1e3], ["ms", 1e6]].find(([, size]) => ns < 999.5 * size) ?? ["s", 1e9];
  return `${digits(ns / scale)} ${unit}`;
}

const count = (value) => digits(Math.abs(value) < 1000 ? value : Math.round(value));
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const percent = (value) => (value > 0 && value < 0.01 ? "<0.01%" : `${count(value)}%`);

const UNITS = {
  bytes,
  bytes_per_second: (value) => `${bytes(value)}/s`,
  count,
  per_second: (value) => `${count(value)}/s`,
  percent,
  megahertz: (value) => `${count(value)} MHz`,
  watts: (value) => `${count(value)} W`,
  joules: (value) => `${count(value)} J`,
  celsius: (value) => `${count(value)} °C`,
  nanoseconds: duration,
};
