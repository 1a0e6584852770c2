import { ask, badge, card, html, moment, number, shortened, svg, table } from "./dom.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [170, 50, 320, 100, 44];

export function wiringsPage() {
  const frame = html("div");
  function draw({ wirings, edges, cycles }) {
    const rows = wirings.map((one) => [
      html("a", { href: refusalsOf(one) }, one.name), one.kind, one.owner, one.mode, badge(one.state),
      one.since ? [moment(one.since), ` by ${one.by}${one.why ? `: ${one.why}` : ""}`] : "",
    ]);
    const rings = cycles.map((ring) => html("li", {}, ring.replaceAll(" -> ", " → ")));
    frame.replaceChildren(
      html("h1", {}, "Wirings"),
      card("Event flow between wirings, declared and recently observed", graph(wirings, edges)),
      rings.length ? card("Cycles", html("ul", {}, rings)) : "",
      card("Switches", table(["Wiring", "Kind", "Owner", "Mode", "State", "Since (UTC)"], rows)));
  }
  return { frame, draw, live: true, load: () => ask("wirings") };
}

const refusalsOf = (wiring) => `#/refusals?${new URLSearchParams({ wiring: wiring.name })}`;

// A wiring's column is its distance from a source, and it takes its cause's row where that is free.
function place(wirings, edges) {
  const places = new Map();
  const free = [];
  const starts = wirings.toSorted((a, b) => (b.kind === "source") - (a.kind === "source"));
  for (const start of starts) {
    const queue = [[start.name, 0, Math.max(0, ...free)]];
    for (const [name, column, wanted] of queue) {
      if (places.has(name)) continue;
      const row = Math.max(wanted, free[column] ?? 0);
      free[column] = row + 1;
      places.set(name, { x: 4 + column * ACROSS, y: MARGIN + row * DOWN });
      for (const edge of edges) if (edge.emitter === name) queue.push([edge.consumer, column + 1, row]);
    }
  }
  return places;
}

// Returns the path, and where its label goes.
function route(from, to) {
  const middle = (box) => box.y + HEIGHT / 2;
  if (from === to) {
    const x = from.x + WIDTH / 2;
    return [`M${x + 22},${from.y} c14,-30 -58,-30 -44,-2`, x + 32, from.y - 14, "start"];
  }
  if (to.x > from.x) {
    const [x1, x2] = [from.x + WIDTH, to.x - 2];
    const d = `M${x1},${middle(from)} h14 V${middle(to)} H${x2}`;
    return [d, x2 - 8, middle(to) - 11, "end"];
  }
  const [x1, x2, y1, y2] = [from.x + 40, to.x + WIDTH - 40, from.y + HEIGHT, to.y + HEIGHT + 2];
  return [`M${x1},${y1} C${x1},${y1 + 30} ${x2},${y2 + 30} ${x2},${y2}`, (x1 + x2) / 2, (y1 + y2) / 2 + 11, "middle"];
}

function graph(wirings, edges) {
  const places = place(wirings, edges);
  const pairs = Map.groupBy(edges, (edge) => `${edge.emitter} ${edge.consumer}`);
  const arrows = [...pairs.values()].map((alike) => {
    const [d, x, y, anchor] = route(places.get(alike[0].emitter), places.get(alike[0].consumer));
    const kind = alike.some((edge) => edge.cyclic) ? "cyclic" : "plain";
    const label = shortened(alike[0].type, 18) + (alike.length > 1 ? ` +${alike.length - 1}` : "");
    return svg("g", {},
      svg("title", {}, alike.slice(0, 20).map((edge) => `${edge.type}: ${number(edge.events)} recently`).join("\n")),
      svg("path", { d, class: `edge ${kind}`, "marker-end": `url(#${kind})` }),
      svg("text", { x, y, class: "quiet small", "text-anchor": anchor }, label));
  });
  const boxes = wirings.map((one) => {
    const { x, y } = places.get(one.name);
    return svg("a", { href: refusalsOf(one), class: `wiring ${one.state}` },
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: one.kind === "source" ? 25 : 7 }),
      svg("text", { x: x + 16, y: y + 17, class: "type" }, shortened(one.name, 19)),
      svg("text", { x: x + 16, y: y + 35, class: "quiet small" }, shortened(one.owner, 14),
        one.state !== "running" && svg("tspan", { dx: 6, class: "said suppressed-loop" }, one.state)));
  });
  const heads = ["plain", "cyclic"].map((id) =>
    svg("marker", { id, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
      svg("path", { d: "M0,0 L8,4 L0,8 z" })));
  const reach = (axis) => Math.max(...[...places.values()].map((box) => box[axis]));
  const size = { width: reach("x") + WIDTH + 90, height: reach("y") + HEIGHT + 36 };
  return svg("svg", { class: "graph", ...size, viewBox: `0 0 ${size.width} ${size.height}` }, svg("defs", {}, heads), arrows, boxes);
}
