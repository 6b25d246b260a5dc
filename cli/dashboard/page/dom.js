// Builds elements and formats figures. A string only ever becomes a text node or an attribute's
// value, and the page's policy makes the browser refuse markup from any script.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

/** A function among the attributes is a listener, and `--name` a CSS variable. */
export const element = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const span = (classes, ...children) => element("span", { class: classes }, ...children);
export const empty = (...children) => element("p", { class: "empty" }, ...children);
export const notice = (...children) => element("p", { class: "notice" }, ...children);
export const swatch = (colour) => element("i", { class: "swatch", "--colour": `var(${colour})` });

export const meter = (fraction, colour) =>
  element("i", { class: "meter", "--share": fraction || 0, "--colour": `var(${colour})` });

export const tile = (name, value, note, tone = "") =>
  element("div", { class: `tile ${tone}` },
    element("dt", {}, name), element("dd", { class: "value" }, value), element("dd", {}, note));

/** Each column is `[heading, class, row => content]`. */
export function table(columns, rows) {
  const heading = ([name, kind]) => element("th", { class: kind, scope: "col" }, name);
  const line = (row) =>
    element("tr", {}, columns.map(([name, kind, cell]) =>
      element("td", { class: kind, "data-heading": name }, cell(row))));
  return element("table", {},
    element("thead", {}, element("tr", {}, columns.map(heading))),
    element("tbody", {}, rows.map(line)));
}

/** Whether replacing a node's content would take away text that the reader has selected. */
export function hasSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && node.contains(selection.anchorNode);
}

/** Runs `redraw`, and gives the focus back to the new element that has the same `data-key`. */
export function keepingFocus(redraw) {
  const { key } = document.activeElement.dataset;
  redraw();
  const keyed = [...document.querySelectorAll("[data-key]")];
  keyed.find((node) => node.dataset.key === key)?.focus({ preventScroll: true });
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const ROUNDED = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

export const whole = (number) => WHOLE.format(number);
export const compact = (number) => COMPACT.format(number);
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");

export function bytes(number) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(number, 1)) / 10), units.length - 1);
  return `${ROUNDED.format(number / 1024 ** power)} ${units[power]}`;
}

export function duration(micros) {
  const units = [[86400e6, "d"], [3600e6, "h"], [120e6, "min", 60e6], [1e6, "s"], [1e3, "ms"]];
  const [from, name, size = from] = units.find(([least]) => micros >= least) ?? [1, "µs"];
  return `${ROUNDED.format(micros / size)} ${name}`;
}
