// The wirings as boxes, and the types that flow between them as arrows.

import { address } from "./api.js";
import { svg } from "./dom.js";
import { number } from "./parts.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN, PADDING] = [190, 50, 340, 104, 44, 16];
const [LANE, PORT, BEND] = [12, 10, 6];
const [NAME_FONT, SMALL_FONT] = ["600 14px system-ui, sans-serif", "11.5px system-ui, sans-serif"];

const ruler = new OffscreenCanvas(1, 1).getContext("2d");

function widthOf(text, font) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

// Long names often differ only at one end, so it is the middle that gives way.
function fitted(text, font, room) {
  let shown = text;
  for (let kept = Math.min(text.length - 1, 80); kept > 2 && widthOf(shown, font) > room; kept--) {
    shown = `${text.slice(0, Math.ceil(kept / 2))}…${text.slice(-Math.floor(kept / 2))}`;
  }
  return shown;
}

// A wiring's column is its distance from the nearest start, so no arrow skips a column forwards.
function columnsOf(wirings, sent) {
  const fed = new Set([...sent.values()].flat().filter((edge) => edge.emitter !== edge.consumer).map((edge) => edge.consumer));
  const starts = wirings.filter((one) => one.kind === "source" || !fed.has(one.name));
  for (;;) {
    const columns = new Map(starts.map((one) => [one.name, 0]));
    for (const [name, column] of columns) {
      for (const { consumer } of sent.get(name) ?? []) if (!columns.has(consumer)) columns.set(consumer, column + 1);
    }
    const unreached = wirings.find((one) => !columns.has(one.name));
    if (!unreached) return columns;
    starts.push(unreached);
  }
}

// A wiring takes its cause's row where that is free. One whose arrows go up or down has a lane of
// its own to the right of its column, as arrows that shared a line could not be told apart.
function place(wirings, edges) {
  const sent = Map.groupBy(edges, (edge) => edge.emitter);
  const columns = columnsOf(wirings, sent);
  const places = new Map();
  const free = [];
  for (const start of wirings.toSorted((a, b) => (b.kind === "source") - (a.kind === "source"))) {
    const queue = [[start.name, 0, Math.max(0, ...free)]];
    for (const [name, column, wanted] of queue) {
      if (places.has(name) || columns.get(name) !== column) continue;
      const row = Math.max(wanted, free[column] ?? 0);
      free[column] = row + 1;
      places.set(name, { column, y: MARGIN + row * DOWN, feeders: new Set() });
      for (const edge of sent.get(name) ?? []) queue.push([edge.consumer, column + 1, row]);
    }
  }
  const lanes = free.map(() => 0);
  for (const { emitter, consumer } of edges) {
    const [from, to] = [places.get(emitter), places.get(consumer)];
    from.hasLoop ||= from === to;
    if (from === to || to.column < from.column) continue;
    to.feeders.add(from);
    if (to.y !== from.y) from.lane ??= lanes[from.column]++;
  }
  const lefts = [4];
  for (const count of lanes) lefts.push(lefts.at(-1) + ACROSS + Math.max(0, count - 1) * LANE);
  for (const box of places.values()) Object.assign(box, { x: lefts[box.column], after: lefts[box.column + 1] });
  return places;
}

// An arrow from another row ends below the middle of its box, where no other arrow starts or ends.
function port(from, to) {
  if (from.y === to.y) return 0;
  const others = [...to.feeders].filter((one) => one.column === from.column && one.y !== to.y);
  return (others.indexOf(from) + 1) * Math.min(PORT, (HEIGHT / 2 - 4) / others.length);
}

// Returns the path, and where its label goes.
function route(from, to) {
  const middle = (box) => box.y + HEIGHT / 2;
  if (from === to) {
    const x = from.x + WIDTH / 2;
    return [`M${x + 22},${from.y} c14,-30 -58,-30 -44,-2`, x + 32, from.y - 14, "start"];
  }
  if (to.x < from.x) {
    const [x1, x2, y1, y2] = [from.x + 40, to.x + WIDTH - 40, from.y + HEIGHT, to.y + HEIGHT + 2];
    return [`M${x1},${y1} C${x1},${y1 + 30} ${x2},${y2 + 30} ${x2},${y2}`, (x1 + x2) / 2, (y1 + y2) / 2 + 11, "middle"];
  }
  const isAhead = to.x > from.x;
  const [x1, x2, y1] = [from.x + WIDTH, isAhead ? to.x - 2 : to.x + WIDTH + 2, middle(from)];
  // One from the same column ends above the middle, as arrows into the next column end below it.
  const y2 = middle(to) + (isAhead ? 1 : -1) * port(from, to);
  const label = isAhead ? [x2 - 8, middle(to) - 11, "end"] : [x2 - 4, to.y - (to.hasLoop ? 32 : 9), "end"];
  if (y1 === y2) return [`M${x1},${y1} H${x2}`, ...label];
  const [lane, down, across] = [x1 + 22 + from.lane * LANE, Math.sign(y2 - y1) * BEND, isAhead ? BEND : -BEND];
  return [`M${x1},${y1} H${lane - BEND} q${BEND},0 ${BEND},${down} V${y2 - down} q0,${down} ${across},${down} H${x2}`, ...label];
}

export function graph(wirings, edges) {
  const places = place(wirings, edges);
  const routeOf = (edge) => route(places.get(edge.emitter), places.get(edge.consumer));
  const spotOf = (edge) => routeOf(edge).slice(1).join();
  const bySpot = Map.groupBy(edges, spotOf);
  const pairs = Map.groupBy(edges, (edge) => `${edge.emitter} ${edge.consumer}`);
  const arrows = [...pairs.values()].map((alike) => {
    const [d, x, y, anchor] = routeOf(alike[0]);
    const kind = alike.some((edge) => edge.cyclic) ? "cyclic" : "plain";
    // Arrows that end along one line share its label.
    const sharing = bySpot.get(spotOf(alike[0]));
    const types = new Set(sharing.map((edge) => edge.type));
    const others = types.size > 1 ? ` +${types.size - 1}` : "";
    const label = fitted(alike[0].type, SMALL_FONT, ACROSS - WIDTH - 36 - widthOf(others, SMALL_FONT)) + others;
    return svg("g", { "data-from": alike[0].emitter },
      svg("title", {}, alike.slice(0, 20).map((edge) => `${edge.emitter} → ${edge.consumer}, ${edge.type}: ${number(edge.events)} recently`).join("\n")),
      svg("path", { d, class: `edge ${kind}`, "marker-end": `url(#${kind})` }),
      sharing[0] === alike[0] && svg("text", { x, y, class: "quiet small", "text-anchor": anchor }, label));
  });
  const boxes = wirings.map((one) => {
    const { x, y } = places.get(one.name);
    const [room, state] = [WIDTH - 2 * PADDING, one.state === "running" ? "" : `${one.state} `];
    return svg("a", { href: address("refusals", { wiring: one.name }), class: `wiring ${one.state}`, "data-key": one.name },
      svg("title", {}, `${one.name}, owned by ${one.owner}`),
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: one.kind === "source" ? 25 : 7 }),
      svg("text", { x: x + PADDING, y: y + 17, class: "type" }, fitted(one.name, NAME_FONT, room)),
      svg("text", { x: x + PADDING, y: y + 35, class: "quiet small" },
        state && svg("tspan", { class: "state" }, state),
        fitted(one.owner, SMALL_FONT, room - widthOf(state, `600 ${SMALL_FONT}`))));
  });
  const heads = ["plain", "cyclic"].map((id) =>
    svg("marker", { id, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
      svg("path", { d: "M0,0 L8,4 L0,8 z" })));
  const reach = (axis) => Math.max(...[...places.values()].map((box) => box[axis]));
  const size = { width: reach("after"), height: reach("y") + HEIGHT + 36 };
  return svg("svg", { class: "graph", ...size, viewBox: `0 0 ${size.width} ${size.height}` }, svg("defs", {}, heads), arrows, boxes);
}
