// The map: a strip for each table, with a square for each region that holds some of its keys.
// Strips are canvases, because an element for each of 100,000 regions would stall the page.

import { byId, bytes, counted, element, empty, keepingFocus, span, swatch, whole } from "./dom.js";
import { nodeColour } from "./nodes.js";

const STRIPS_AT_FIRST = 12;
const MORE_STRIPS = 50;
const NAMES_SHOWN = 2;
/** The distance between squares, for a strip of up to so many regions. */
const PITCHES = [[150, 22], [600, 14], [2500, 10], [20_000, 6], [Infinity, 4]];
/** Larger squares have round corners and room for a mark. */
const LARGEST_PLAIN_SIDE = 8;
const HINT = "Point at a region, or use the arrow keys in a strip, to see its replicas.";
const STATES = {
  under_replicated: { name: "under-replicated", colour: "--bad" },
  no_quorum: { name: "no quorum", colour: "--text" },
  sealed: { name: "being reclaimed", colour: "--line" },
};
const LEADERLESS = { name: "no known leader", colour: "--muted" };

let map = null;
let strips = [];
let stripLimit = STRIPS_AT_FIRST;
/** The node whose leaders alone are in full colour, if any. */
let spotlit = null;
/** The strip and the region being looked at, which outlast a refresh. */
let chosen = null;

const isShort = (region) => region.state === "under_replicated" || region.state === "no_quorum";
const kindOf = (region) => STATES[region.state] ?? (region.leader === null ? LEADERLESS : null);

export function showRegions(answer) {
  if (map && JSON.stringify(answer) === JSON.stringify(map)) return;
  map = answer;
  strips = map.spans.map(({ first, count, tables }) => {
    const regions = map.regions.slice(first, first + count);
    return { key: tables[0] ?? first, tables, regions, short: regions.filter(isShort).length };
  });
  // Trouble first, and then the largest.
  strips.sort((a, b) => (b.short > 0) - (a.short > 0) || b.regions.length - a.regions.length);
  render();
}

function render() {
  const holder = byId("region-map");
  if (!map || holder.clientWidth === 0) return;
  // Strips are measured while still empty, which would scroll the page if the map shrank.
  holder.style.setProperty("--held-height", `${holder.offsetHeight}px`);
  keepingFocus(() => {
    renderLegend();
    renderStrips();
  });
  holder.style.removeProperty("--held-height");
}

function renderStrips() {
  const wanted = byId("table-filter").value.trim().toLowerCase();
  const matching = (strip) => strip.tables.filter((name) => name.toLowerCase().includes(wanted));
  const found = strips.filter((strip) =>
    (strip.short > 0 || !byId("only-short").checked) && (!wanted || matching(strip).length > 0));
  const shown = found.slice(0, stripLimit);
  const rows = shown.map((strip) => stripRow(strip, matching(strip)));
  byId("region-map").replaceChildren(...rows);
  if (rows.length === 0) {
    byId("region-map").append(empty(wanted ? "No table matches." : "No region lacks a replica."));
  }
  if (map.truncated) {
    byId("region-map").append(empty(`Only the first ${whole(map.regions.length)} regions are drawn.`));
  }
  byId("more-tables").hidden = found.length === shown.length;
  byId("more-tables").textContent = `Show more (${whole(found.length - shown.length)} left)`;

  const width = rows[0]?.lastChild.clientWidth;
  shown.forEach((strip, index) => paint(strip, rows[index].lastChild, width));
  const strip = shown.find(({ key }) => key === chosen?.key);
  choose(strip, strip?.regions.findIndex(({ id }) => id === chosen.id));
}

function renderLegend() {
  const nodes = map.nodes.map((id, position) => {
    const click = () => {
      spotlit = spotlit === id ? null : id;
      render();
    };
    const state = { "aria-pressed": spotlit === id, "data-key": `node ${id}` };
    return element("button", { type: "button", class: "chip", click, ...state },
      swatch(nodeColour(position)), `node ${id}`);
  });
  const kinds = [...Object.values(STATES), LEADERLESS].flatMap((kind) => {
    const count = map.regions.filter((region) => kindOf(region) === kind).length;
    return count > 0 ? [span("reading", swatch(kind.colour), `${whole(count)} ${kind.name}`)] : [];
  });
  byId("region-legend").replaceChildren(...nodes, ...kinds);
}

function stripRow(strip, names) {
  const others = strip.tables.length - Math.min(names.length, NAMES_SHOWN);
  const label = element("div", { class: "label" },
    names.slice(0, NAMES_SHOWN).map((name) => element("b", { title: name }, name)),
    strip.tables.length === 0 && element("b", { class: "muted" }, "other keys"),
    span("muted", others > 0 && `and ${whole(others)} more, `, counted(strip.regions.length, "region")),
    strip.short > 0 && span("badge bad", `${whole(strip.short)} short`));
  return element("div", { class: "strip" }, label, element("div", { class: "squares" }));
}

function paint(strip, holder, width) {
  const { regions } = strip;
  const pitch = PITCHES.find(([most]) => regions.length <= most)[1];
  const side = pitch - (pitch >= 14 ? 2 : 1);
  const columns = Math.max(1, Math.floor(width / pitch));
  const height = Math.ceil(regions.length / columns) * pitch;
  const scale = Math.min(Math.ceil(devicePixelRatio), 2);
  const place = (index) => [(index % columns) * pitch, Math.floor(index / columns) * pitch];

  const pointAt = ({ offsetX, offsetY }) => {
    const column = Math.min(Math.floor(offsetX / pitch), columns - 1);
    choose(strip, Math.floor(offsetY / pitch) * columns + column);
  };
  const keydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (!step) return;
    event.preventDefault();
    const from = chosen?.key === strip.key ? regions.findIndex(({ id }) => id === chosen.id) : -1;
    choose(strip, from < 0 ? 0 : Math.max(0, Math.min(from + step, regions.length - 1)));
  };
  const canvas = element("canvas", {
    width: columns * pitch * scale, height: height * scale, "--width": `${columns * pitch}px`,
    tabindex: 0, role: "img", "data-key": `strip ${strip.key}`,
    "aria-label": `${counted(regions.length, "region")}, of which ${strip.short} lack replicas`,
    pointermove: pointAt, pointerdown: pointAt, keydown,
  });
  holder.append(canvas);
  strip.mark = (index) => {
    const [x, y] = place(index);
    const box = { "--x": `${x}px`, "--y": `${y}px`, "--side": `${side}px` };
    holder.append(element("i", { id: "region-mark", ...box }));
  };

  const style = getComputedStyle(holder);
  const value = (name) => style.getPropertyValue(name);
  const fills = new Map([
    ...map.nodes.map((id, position) => [id, value(nodeColour(position))]),
    ...[...Object.values(STATES), LEADERLESS].map((kind) => [kind, value(kind.colour)]),
  ]);
  const hasTrouble = strips.some(({ short }) => short > 0);
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  context.strokeStyle = value("--card");
  context.lineWidth = side / 8;
  regions.forEach((region, index) => {
    const [x, y] = place(index);
    // While any region is in trouble, the sound ones recede.
    const recedes = spotlit === null ? hasTrouble && !isShort(region) : region.leader !== spotlit;
    context.globalAlpha = recedes ? 0.3 : 1;
    context.fillStyle = fills.get(kindOf(region) ?? region.leader);
    if (side <= LARGEST_PLAIN_SIDE) return context.fillRect(x, y, side, side);
    context.beginPath();
    context.roundRect(x, y, side, side, side / 6);
    context.fill();
    if (isShort(region)) {
      // A cross, for those who cannot tell the colours apart.
      const [near, far] = [side * 0.3, side * 0.7];
      context.stroke(new Path2D(
        `M${x + near} ${y + near}L${x + far} ${y + far}M${x + far} ${y + near}L${x + near} ${y + far}`));
    }
  });
}

function choose(strip, index) {
  const region = strip?.regions[index];
  chosen = region ? { key: strip.key, id: region.id } : null;
  byId("region-mark")?.remove();
  if (!region) return byId("region-detail").replaceChildren(span("muted", HINT));
  strip.mark(index);
  const state = STATES[region.state];
  byId("region-detail").replaceChildren(...[
    element("b", {}, `Region ${region.id}`),
    state && span(`badge ${isShort(region) ? "bad" : "warn"}`, state.name),
    span("", region.leader === null ? LEADERLESS.name : `led by node ${region.leader}`),
    span("", `replicas on ${region.voters.join(", ")} (${region.sound} of ${map.replicas} sound)`),
    region.learners.length > 0 && span("", `being copied to ${region.learners.join(", ")}`),
    span("", `${bytes(region.size_bytes)}, about ${counted(region.rows, "row")}`),
  ].filter(Boolean));
}

byId("table-filter").addEventListener("input", render);
byId("only-short").addEventListener("change", render);
byId("more-tables").addEventListener("click", () => {
  stripLimit += MORE_STRIPS;
  render();
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
// This also fires when the view is shown again.
let drawnWidth = 0;
new ResizeObserver(([{ contentRect }]) => {
  if (contentRect.width !== drawnWidth) requestAnimationFrame(render);
  drawnWidth = contentRect.width;
}).observe(byId("region-map"));
