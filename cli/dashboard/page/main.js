// Signs in, switches between the views, and keeps the one that is shown up to date.

import { showActivity } from "./activity.js";
import { call, useAccount } from "./api.js";
import { byId, clock, element, notice } from "./dom.js";
import { showNodes } from "./nodes.js";
import { offerDatabases } from "./plan.js";
import { showRegions } from "./regions.js";
import { showSlowQueries, showTopStatements } from "./statements.js";

const REFRESH_MS = 2000;
/** A large cluster's map is asked for less often: every 10 s at 10,000 regions. */
const REFRESH_MS_PER_REGION = 0.8;
const SECURE_TRANSPORT_REQUIRED = 3159;

/** Each view's feeds. `parts` are the elements that go pale when a feed fails. */
const VIEWS = {
  overview: [
    { route: () => "cluster", show: showNodes, parts: ["nodes", "cluster-tiles"] },
    {
      route: () => `activity/${byId("period").value}`,
      show: showActivity,
      parts: ["activity", "activity-tiles"],
    },
    {
      route: () => "regions",
      show: showRegions,
      parts: ["regions"],
      rest: (map) => map.regions.length * REFRESH_MS_PER_REGION,
    },
  ],
  statements: [
    { route: () => `statements/${byId("ranking").value}`, show: showTopStatements, parts: ["top"] },
    { route: () => "slow-queries", show: showSlowQueries, parts: ["slow"] },
  ],
  explain: [{ route: () => "session", show: offerDatabases, parts: [] }],
};

let feeds = [];
let paused = false;

const isRefusal = (failure) => failure.status === 401 || failure.status === 403;

/** Asks now, and again after a while. An answer that a later call has overtaken is dropped. */
async function refresh(feed) {
  clearTimeout(feed.timer);
  const turn = (feed.turn = Symbol());
  const [answer, failure] = await call(feed.route()).then((got) => [got], (error) => [null, error]);
  if (turn !== feed.turn) return;
  // The account has lost its access. Starting over also clears what it was shown.
  if (failure && isRefusal(failure)) return location.reload();

  feed.failure = failure;
  for (const id of feed.parts) byId(id).classList.toggle("stale", Boolean(failure));
  if (answer) feed.heard = Date.now();
  const failed = feeds.find((other) => other.failure);
  report(failed?.failure, failed?.heard);
  const again = () => {
    if (feeds.includes(feed) && !paused && !document.hidden) refresh(feed);
  };
  feed.timer = setTimeout(again, REFRESH_MS + ((answer && feed.rest?.(answer)) ?? 0));
  if (answer) feed.show(answer);
}

function report(failure, heard) {
  const shown = failure ? notice(...describe(failure, heard)) : "";
  // A screen reader would announce even the same words again.
  if (byId("notices").textContent !== (shown.textContent ?? "")) {
    byId("notices").replaceChildren(shown);
  }
}

function describe(failure, heard) {
  if (failure.code === SECURE_TRANSPORT_REQUIRED) {
    const href = `https://${location.host}${location.pathname}`;
    const title = element("strong", {}, "This connection is not encrypted.");
    return [title, " Open ", element("a", { href }, href), " instead."];
  }
  if (isRefusal(failure)) return [failure.message];
  const titles = { 0: "No connection.", 503: "The cluster is unavailable." };
  return [
    element("strong", {}, titles[failure.status] ?? "Something went wrong."),
    ` ${failure.message.replace(/\.?$/, ".")} Trying again.`,
    heard && ` The pale figures are from ${clock(heard)}.`,
  ];
}

function switchView() {
  const wanted = location.hash.slice(1);
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : "overview";
  for (const view of Object.keys(VIEWS)) byId(view).hidden = view !== name;
  for (const link of byId("tabs").children) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  feeds = VIEWS[name];
  feeds.forEach(refresh);
}

function enter(session) {
  byId("account").textContent = session.account;
  byId("sign-in").hidden = true;
  byId("tabs").hidden = byId("session").hidden = false;
  addEventListener("hashchange", switchView);
  switchView();
}

/** Asks with no password first, so the form appears only where a password may be sent. */
async function start() {
  try {
    enter(await call("session"));
  } catch (failure) {
    if (isRefusal(failure) && failure.code && failure.code !== SECURE_TRANSPORT_REQUIRED) {
      report(null);
      byId("sign-in").hidden = false;
      byId("user").focus();
    } else {
      report(failure);
      if (!isRefusal(failure)) setTimeout(start, REFRESH_MS);
    }
  }
}

byId("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  useAccount(byId("user").value, byId("password").value);
  byId("password").value = "";
  try {
    enter(await call("session"));
    byId("sign-out").hidden = false;
  } catch (failure) {
    byId("sign-in-error").textContent = failure.message;
    byId("sign-in-error").hidden = false;
  }
});
byId("sign-out").addEventListener("click", () => location.reload());
byId("pause").addEventListener("click", () => {
  paused = !paused;
  byId("pause").textContent = paused ? "Resume" : "Pause";
  if (!paused) feeds.forEach(refresh);
});
for (const id of ["period", "ranking"]) {
  byId(id).addEventListener("change", () => feeds.forEach(refresh));
}
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !paused) feeds.forEach(refresh);
});
start();
