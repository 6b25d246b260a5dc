// The statements that cost most, the slow queries, and one slow query with its plan.

import { call } from "./api.js";
import {
  byId, clock, counted, duration, element, empty, hasSelection, keepingFocus, meter, notice, span,
  table, whole,
} from "./dom.js";
import { drawPlan } from "./plan.js";

const drawn = new Map();

/** Redraws a list if it has changed, unless the reader has selected some of it. */
function update(id, rows, columns, whenEmpty) {
  const content = JSON.stringify(rows);
  if (drawn.get(id) === content || hasSelection(byId(id))) return;
  drawn.set(id, content);
  const list = rows.length > 0 ? table(columns, rows) : empty(...whenEmpty);
  keepingFocus(() => byId(id).replaceChildren(list));
}

const source = ({ user, database }) => (database ? `${user} in ${database}` : user);
const statement = (row) => [element("code", { title: row.text }, row.text), span("muted", source(row))];

export function showTopStatements(summaries) {
  const most = Math.max(...summaries.map((summary) => summary.total_micros));
  update("top-list", summaries, [
    ["Statement", "statement", statement],
    ["Total time", "figure", (row) => [duration(row.total_micros), meter(row.total_micros / most, "--series-0")]],
    ["Runs", "figure", (row) => whole(row.count)],
    ["Mean", "figure", (row) => duration(row.total_micros / Math.max(row.count, 1))],
    ["Longest", "figure", (row) => duration(row.max_micros)],
    ["Rows", "figure", (row) => whole(row.rows)],
    ["Errors", "figure", (row) => span(row.errors > 0 ? "badge bad" : "", whole(row.errors))],
  ], ["No statement has run on this SQL node yet."]);
}

export function showSlowQueries(queries) {
  const opener = (row) =>
    element("button", { type: "button", "data-key": `query ${row.id}`, click: () => open(row.id) },
      row.has_plan ? "Plan" : "Details");
  update("slow-list", queries, [
    ["Statement", "statement", statement],
    ["Started", "figure", (row) => startedAt(row.started_micros / 1000)],
    ["Took", "figure", (row) => duration(row.micros)],
    ["Rows", "figure", (row) => (row.error ? span("badge bad", `error ${row.error}`) : whole(row.rows))],
    ["", "figure", opener],
  ], ["No statement on this SQL node has taken longer than ", element("code", {}, "long_query_time"), "."]);
}

function startedAt(ms) {
  const day = new Date(ms).toLocaleDateString("en-GB", { dateStyle: "medium" });
  const isToday = new Date(ms).toDateString() === new Date().toDateString();
  return isToday ? clock(ms) : `${day} ${clock(ms)}`;
}

async function open(id) {
  const body = byId("slow-query-body");
  const [query, failure] = await call(`slow-queries/${id}`).then((got) => [got], (error) => [null, error]);
  byId("slow-query").showModal();
  if (failure) return body.replaceChildren(notice(failure.message));
  body.replaceChildren(
    element("pre", { tabindex: 0 }, query.text),
    element("p", { class: "facts" },
      element("b", {}, duration(query.micros)),
      query.error ? span("badge bad", `error ${query.error}`) : span("", counted(query.rows, "row")),
      span("", `at ${startedAt(query.started_micros / 1000)}`),
      span("", source({ user: `${query.user}@${query.host}`, database: query.database })),
      span("", `connection ${query.connection_id}`)),
  );
  if (query.plan) drawPlan(body, query.plan);
  else body.append(empty("This statement has no plan."));
}
