// The cluster's health in a few figures, its coordinators and its KV nodes.

import {
  byId, bytes, counted, element, empty, hasSelection, meter, span, swatch, table, tile, whole,
} from "./dom.js";

const COLOURS = 8;
const TONES = { up: "good", "disk full": "bad", stopping: "warn", down: "bad", lost: "bad" };

/** The CSS variable for the node at this place in the order of ids. */
export const nodeColour = (position) => `--series-${position % COLOURS}`;

export function showNodes(cluster) {
  const { nodes, coordinators } = cluster;
  const up = nodes.filter((node) => node.health === "up").length;
  const total = (figure) => nodes.reduce((sum, node) => sum + node[figure], 0);
  const short = cluster.under_replicated;
  const moving = cluster.moving > 0 ? `, ${whole(cluster.moving)} moving` : "";
  const replication =
    short > 0 ? `${whole(short)} under-replicated` : `${counted(cluster.replicas, "replica")} each`;
  byId("cluster-tiles").replaceChildren(
    up === nodes.length
      ? tile("KV nodes", whole(up), "all up")
      : tile("KV nodes", `${up} of ${nodes.length}`, `${nodes.length - up} not up`, "bad"),
    tile("Regions", whole(cluster.regions), replication + moving, short > 0 ? "bad" : ""),
    tile("Data", bytes(total("size_bytes")), "over all replicas"),
  );
  if (hasSelection(byId("nodes"))) return;

  byId("coordinators").replaceChildren(
    element("li", { class: "muted" }, coordinators.length === 1 ? "Coordinator" : "Coordinators"),
    ...coordinators.map(({ addr, leads }) =>
      element("li", { class: "chip" }, element("code", {}, addr), leads && span("badge good", "leader"))),
  );

  const most = (figure) => Math.max(...nodes.map((node) => node[figure]));
  const colour = (node) => nodeColour(nodes.indexOf(node));
  const measured = (figure, format) => {
    const largest = most(figure);
    return (node) => [format(node[figure]), meter(node[figure] / largest, colour(node))];
  };
  const state = (node) => [
    span(`badge ${TONES[node.health]}`, node.health),
    node.draining && span("badge warn", node.replicas > 0 ? "draining" : "drained"),
  ];
  const columns = [
    ["KV node", "", (node) => [swatch(colour(node)), node.id]],
    ["Address", "", (node) => element("code", {}, node.addr)],
    ["Zone", "", (node) => node.zone || span("muted", "none")],
    ["State", "", state],
    ["Replicas", "figure", measured("replicas", whole)],
    ["Leaders", "figure", measured("leaders", whole)],
    ["Data", "figure", measured("size_bytes", bytes)],
    ["Free space", "figure", (node) => bytes(node.free_bytes)],
  ];
  byId("kv-nodes").replaceChildren(
    nodes.length > 0 ? table(columns, nodes) : empty("No KV node has joined yet."),
  );
}
