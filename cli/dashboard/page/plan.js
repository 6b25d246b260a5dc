// Draws a plan as a tree, and asks for the plan of a statement that the user types.

import { call } from "./api.js";
import { byId, compact, element, notice, span, swatch } from "./dom.js";

/** Longer operator info is folded. */
const INFO_CHARS = 140;
const USUAL_DATABASE = "test";

const isCop = (node) => node.task !== "root";

function info(text) {
  const characters = [...text];
  if (characters.length <= INFO_CHARS) return text && element("p", {}, text);
  const start = `${characters.slice(0, INFO_CHARS / 2).join("")}…`;
  return element("details", {}, element("summary", {}, start), element("p", {}, text));
}

function branch(node, parent) {
  const operator = element("div", { class: `operator ${isCop(node) ? "cop" : "root"}` },
    element("div", { class: "title" }, element("b", {}, node.id), span("task", node.task)),
    element("div", { class: "muted" },
      `about ${compact(node.estimated_rows)} ${node.estimated_rows === 1 ? "row" : "rows"}`),
    node.object && element("p", { class: "object" }, node.object),
    info(node.info));
  const crossesNetwork = parent && isCop(node) && !isCop(parent);
  return element("li", { class: crossesNetwork ? "remote" : "" }, operator,
    node.inputs.length > 0 && element("ul", {}, node.inputs.map((input) => branch(input, node))));
}

/** Adds the drawing to `holder`, which must be on show, with the root in view. */
export function drawPlan(holder, plan) {
  const tree = element("div", { class: "plan scrolls", tabindex: 0 }, element("ul", {}, branch(plan)));
  const legend = element("div", { class: "chips" },
    span("reading", swatch("--root"), element("b", {}, "root"), " runs on the SQL node"),
    span("reading", swatch("--cop"), element("b", {}, "cop[kv]"), " runs on the KV nodes that hold the rows"));
  holder.append(legend, tree);
  const root = tree.querySelector(".operator").getBoundingClientRect();
  const view = tree.getBoundingClientRect();
  tree.scrollLeft = root.left + root.width / 2 - (view.left + view.width / 2);
}

export function offerDatabases({ databases }) {
  const select = byId("database");
  const names = ["", ...databases];
  const offered = [...select.options].map((option) => option.value);
  if (JSON.stringify(offered) === JSON.stringify(names)) return;
  const wanted = offered.length > 0 ? select.value : USUAL_DATABASE;
  select.replaceChildren(...names.map((name) => new Option(name || "No database", name)));
  select.value = names.includes(wanted) ? wanted : "";
}

let latestRequest = null;

byId("explain-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const request = { sql: byId("sql").value, database: byId("database").value || null };
  const holder = byId("explained");
  latestRequest = request;
  holder.classList.add("stale");
  const [plan, failure] = await call("explain", request).then((got) => [got], (error) => [null, error]);
  if (request !== latestRequest) return;
  holder.classList.remove("stale");
  holder.replaceChildren();
  if (plan) drawPlan(holder, plan);
  else holder.append(notice(failure.code && element("strong", {}, `Error ${failure.code}. `), failure.message));
});
byId("sql").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("explain-form").requestSubmit();
});
