// Statements per second and their latency, as figures and as two line charts.

import { byId, clock, compact, duration, element, shape, span, swatch, tile, whole } from "./dom.js";

const HEIGHT = 150;
const MARGIN = { top: 8, right: 8, bottom: 22, left: 56 };
/** A node that has just started is not stretched over the whole period. */
const MIN_SPAN_MS = 60_000;
const PIXELS_PER_TIME_LABEL = 120;

const CHARTS = [
  {
    id: "rates",
    title: "Statements a second",
    format: compact,
    lines: [
      { key: "reads", name: "reads", colour: "--series-0" },
      { key: "writes", name: "writes", colour: "--series-1" },
      { key: "others", name: "other", colour: "--series-2" },
      { key: "errors", name: "errors", colour: "--bad" },
    ],
  },
  {
    id: "latency",
    title: "Latency",
    format: duration,
    lines: [
      { key: "p50_micros", name: "median", colour: "--series-0" },
      { key: "p95_micros", name: "p95", colour: "--series-1" },
      { key: "p99_micros", name: "p99", colour: "--series-2" },
    ],
  },
];

let points = [];

export function showActivity(activity) {
  points = activity.points;
  const now = points.at(-1);
  const isIdle = !now || now.p99_micros === null;
  byId("activity-tiles").replaceChildren(
    tile("Statements/s", compact(now ? now.reads + now.writes + now.others : 0),
      now?.errors > 0 ? `${compact(now.errors)} failing` : "none failing"),
    tile("p99 latency", isIdle ? "–" : duration(now.p99_micros),
      isIdle ? "idle" : `median ${duration(now.p50_micros)}`),
    tile("Sessions", whole(activity.sessions), `up ${duration(activity.uptime_seconds * 1e6)}`),
  );
  CHARTS.forEach(draw);
}

/** The least of 1, 2 or 5 times a power of ten that is no smaller. */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return power * [1, 2, 5, 10].find((step) => step * power >= number);
}

function draw(chart) {
  const figure = byId(chart.id);
  const width = figure.clientWidth;
  if (width === 0) return;
  const end = points.at(-1)?.at_ms ?? Date.now();
  const start = Math.min(points[0]?.at_ms ?? end, end - MIN_SPAN_MS);
  const peak = Math.max(0, ...chart.lines.flatMap(({ key }) => points.map((point) => point[key])));
  const step = roundUp((peak || 1) / 4);
  const steps = Math.ceil((peak || 1) / step);
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (ms) => left + ((ms - start) / (end - start)) * (right - left);
  const y = (value) => bottom - (value / (step * steps)) * (bottom - MARGIN.top);

  const plot = shape("svg", { width, height: HEIGHT, role: "img", "aria-label": chart.title });
  for (let level = 0; level <= steps; level++) {
    const at = y(level * step);
    plot.append(shape("line", { class: "rule", x1: left, x2: right, y1: at, y2: at }));
    if (peak === 0) break;
    const label = level > 0 ? chart.format(level * step) : "0";
    plot.append(shape("text", { x: left - 8, y: at + 4, "text-anchor": "end" }, label));
  }
  const gaps = Math.max(1, Math.floor((right - left) / PIXELS_PER_TIME_LABEL));
  for (let gap = 0; gap <= gaps; gap++) {
    const ms = start + ((end - start) * gap) / gaps;
    const anchor = gap === 0 ? "start" : gap === gaps ? "end" : "middle";
    plot.append(shape("text", { x: x(ms), y: HEIGHT - 4, "text-anchor": anchor }, clock(ms)));
  }
  if (peak === 0) {
    const middle = { x: (left + right) / 2, y: bottom / 2, "text-anchor": "middle" };
    plot.append(shape("text", { class: "quiet", ...middle }, "No statements in this period"));
  }
  for (const { key, colour } of chart.lines.filter(({ key }) => points.some((point) => point[key]))) {
    // An idle moment has no latency and breaks the line, which can leave a point on its own.
    const has = (index) => (points[index]?.[key] ?? null) !== null;
    const paint = { "--colour": `var(${colour})` };
    let moves = "";
    points.forEach((point, index) => {
      if (!has(index)) return;
      const [cx, cy] = [x(point.at_ms).toFixed(1), y(point[key]).toFixed(1)];
      moves += `${has(index - 1) ? "L" : "M"}${cx},${cy}`;
      if (has(index - 1) || has(index + 1)) return;
      plot.append(shape("circle", { class: "dot", cx, cy, r: 3, ...paint }));
    });
    plot.append(shape("path", { class: "line", d: moves, ...paint }));
  }

  const cursor = shape("line", { class: "cursor", y1: MARGIN.top, y2: bottom });
  const caption = element("figcaption");
  const readOut = () => {
    const distance = (point) => Math.abs(x(point.at_ms) - chart.pointer);
    const isPointing = chart.pointer !== undefined && points.length > 0;
    const point = isPointing
      ? points.reduce((best, next) => (distance(next) < distance(best) ? next : best))
      : points.at(-1);
    cursor.setAttribute("visibility", isPointing ? "visible" : "hidden");
    if (isPointing) cursor.setAttribute("transform", `translate(${x(point.at_ms)})`);
    caption.replaceChildren(
      element("h3", {}, isPointing ? `At ${clock(point.at_ms)}` : chart.title),
      ...chart.lines.map(({ key, name, colour }) => {
        const value = point?.[key] ?? null;
        return span("reading", swatch(colour), `${name} `,
          element("b", {}, value === null ? "–" : chart.format(value)));
      }),
    );
  };
  const pointAt = (offset) => {
    chart.pointer = offset;
    readOut();
  };
  figure.onpointermove = (event) => pointAt(event.clientX - figure.getBoundingClientRect().left);
  figure.onpointerleave = () => pointAt(undefined);
  plot.append(cursor);
  readOut();
  figure.replaceChildren(plot, caption);
}

addEventListener("resize", () => CHARTS.forEach(draw));
