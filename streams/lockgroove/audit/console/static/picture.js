// A lineage, drawn as a commit graph is: a row for each event, and a lane for each branch.
// Each row draws its own piece of the rails, so its text may wrap to any height.

import { eventLink } from "./api.js";
import { html, svg } from "./dom.js";
import { counted, number, outcome, quiet, theirs } from "./parts.js";

const [LEFT, LANE, DOT, LAST_LANE] = [22, 12, 16, 5];
const LONG = 15; // rows

const laneOf = (row) => Math.min(row.lane, LAST_LANE);
const xOf = (lane) => LEFT + lane * LANE;

export function lineageCard(story, unfold) {
  const rows = story.picture;
  const rails = railsOf(story);
  const jump = () => {
    const link = document.querySelector(".lineage .focus a");
    link.scrollIntoView({ block: "center" });
    link.focus();
  };
  // The row takes the place of the fold that began with it, so the focus has somewhere to go.
  const open = (key) => ({ currentTarget }) => {
    currentTarget.closest("li").focus({ preventScroll: true });
    unfold(key);
  };
  const items = rows.map((row, at) => {
    const key = row.fold ? row.key : row.event.split("-").at(-1);
    const kind = row.fold ? "fold" : row.event === story.event ? "row focus" : "row";
    return html("li", { class: kind, "data-key": `row ${key}`, tabindex: -1, "aria-current": kind === "row focus" && "true" },
      html("div", { class: "rails" }, rails[at]),
      row.fold ? html("div", { class: "said" }, html("button", { onclick: open(row.key) }, row.fold)) : said(row, story));
  });
  return html("section", { "data-key": "lineage" },
    html("div", { class: "heading" },
      html("h2", {}, `Its lineage: ${counted(story.events, "event")}`),
      (rows.length > LONG || story.events > LONG) && html("button", { onclick: jump }, "Jump to this event")),
    html("ol", { class: "lineage" }, items));
}

function said(row, story) {
  const notes = [
    row.tokens !== "0" && counted(row.tokens, "token"),
    row.cost !== "0" && `cost ${number(row.cost)}`,
    row.via && `joined by ${row.via}`,
    row.links.length > 0 && `+${counted(row.links.length, "more cause")}`,
    row.element && `element #${row.element.number} of ${number(row.element.of)}`,
    row.released_from && "released",
  ].filter(Boolean);
  return [
    html("span", { class: "depth", title: "depth" }, number(row.depth)),
    html("div", { class: "said" },
      html("a", { href: eventLink(row.event), class: "type", title: row.event }, theirs(row.type || "(no type)")),
      quiet(row.attempt ? `for ${row.attempt.to}` : row.wiring),
      notes.length > 0 && quiet(notes.join(", ")),
      row.event === story.loop?.first && html("b", { class: "first" }, "first here"),
      html("span", { class: "outcome" }, outcome(row))),
  ];
}

function railsOf({ picture: rows, event, loop }) {
  const lastChild = new Map(rows.map((row, at) => [row.parent, at]));
  const [first, again] = [loop?.first, event].map((id) => rows.findIndex((row) => id && row.event === id));
  const width = xOf(Math.max(...rows.map(laneOf))) + 8;
  const openUntil = [];
  return rows.map((row, at) => {
    const x = xOf(laneOf(row));
    const down = (lane, y1, y2, kind = "edge") => svg("line", { x1: lane, x2: lane, y1, y2, class: kind });
    const pieces = openUntil.map((end, lane) => end > at && down(xOf(lane), 0, "100%"));
    if (row.parent !== null) {
      const from = xOf(laneOf(rows[row.parent]));
      pieces.push(svg("path", { d: `M${from},0 V${DOT - 8} q0,8 ${x - from},8`, class: "edge" }));
    }
    if (lastChild.has(at)) {
      pieces.push(down(x, DOT, "100%"));
      openUntil[laneOf(row)] = Math.max(openUntil[laneOf(row)] ?? 0, lastChild.get(at));
    }
    if (first >= 0 && at === first) {
      const head = `M4,${DOT + 6} q0,-6 6,-6 H${x - 7} m-5,-4 l5,4 l-5,4`;
      pieces.push(down(4, DOT + 6, "100%", "back"), svg("path", { d: head, class: "back loop" }));
    }
    if (first >= 0 && first < at && at < again) pieces.push(down(4, 0, "100%", "back"));
    if (first >= 0 && at === again) pieces.push(svg("path", { d: `M4,0 V${DOT - 6} q0,6 6,6 H${x}`, class: "back" }));
    const dot = svg("circle", { cx: x, cy: DOT, r: row.fold ? 3.5 : 5, class: row.fold ? "hollow" : row.verdict });
    return svg("svg", { width, "aria-hidden": "true" }, pieces, dot);
  });
}
