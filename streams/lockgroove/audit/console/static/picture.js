// A lineage, drawn as a commit graph is: a row for each event, and a lane for each branch.

import { eventLink, number, shortened, svg } from "./dom.js";

const ROW = 30;
const LANE = 18;
const LEFT = 46;
const MOST_LANES = 10;

function said({ verdict, reason }) {
  if (verdict === "attempt") return "recovery attempt";
  return verdict === "delivered" ? `waived: ${reason}` : `refused: ${reason}`;
}

export function picture(story) {
  const rows = story.picture;
  const x = (row) => LEFT + Math.min(row.lane, MOST_LANES) * LANE;
  const y = (at) => at * ROW + ROW / 2;
  const widestDepth = Math.max(...rows.map((row) => number(row.depth ?? 0).length)) * 9;
  const textX = Math.max(...rows.map(x)) + 16 + widestDepth;
  const rowOf = new Map(rows.map((row, at) => [row.event, at]));

  const edges = rows.map((row, at) => {
    if (row.parent === null) return null;
    const parent = rows[row.parent];
    const d = `M${x(parent)},${y(row.parent)} V${y(at) - 10} q0,10 ${x(row) - x(parent)},10`;
    return svg("path", { d, class: row.fold || parent.fold ? "edge dashed" : "edge" });
  });
  const loops = rows.map((row, at) => {
    const first = rowOf.get(row.repeats);
    if (!row.repeats || first === undefined || row.reason === "duplicate") return null;
    const [from, to] = [x(row) - 8, x(rows[first]) - 9];
    const d = `M${from},${y(at)} C0,${y(at)} 0,${y(first)} ${to},${y(first)} m-7,-3 l7,3 l-6,5`;
    return svg("path", { d, class: row.event === story.event ? "loop" : "loop faint" });
  });
  const lines = rows.map((row, at) => {
    if (row.fold) return svg("text", { x: textX + 12, y: y(at), class: "quiet" }, `⋯ ${row.fold}`);
    const isFirst = row.event === story.loop?.first;
    return svg("a", { href: eventLink(row.event), class: row.event === story.event ? "row focus" : "row" },
      svg("title", {}, `${row.event}\n${row.type}\n${row.wiring}, owned by ${row.owner}`),
      svg("rect", { x: 0, y: at * ROW + 1, width: "100%", height: ROW - 2, rx: 5 }),
      svg("circle", { cx: x(row), cy: y(at), r: 5.5, class: row.verdict }),
      svg("text", { x: textX, y: y(at), class: "quiet", "text-anchor": "end" }, number(row.depth)),
      svg("text", { x: textX + 12, y: y(at) },
        svg("tspan", { class: "type" }, shortened(row.type, 34)),
        svg("tspan", { dx: 10, class: "quiet" }, shortened(row.wiring, 24)),
        row.via && svg("tspan", { dx: 10, class: "quiet" }, `joined by ${row.via}`),
        row.links.length > 0 &&
          svg("tspan", { dx: 10, class: "quiet" }, `+${row.links.length} more cause${row.links.length > 1 ? "s" : ""}`),
        (row.reason || row.verdict === "attempt") &&
          svg("tspan", { dx: 10, class: `said ${row.verdict}` }, said(row)),
        isFirst && svg("tspan", { dx: 10, class: "said suppressed-loop" }, "first here")));
  });
  return svg("svg", { class: "lineage", width: "100%", height: rows.length * ROW }, edges, loops, lines);
}
