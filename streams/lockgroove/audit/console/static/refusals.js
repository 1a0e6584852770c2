import { ask, badge, empty, eventAnchor, html, moment, table, theirs } from "./dom.js";

const VERDICTS = ["suppressed-loop", "budget-exhausted", "rejected", "delivered"];
const PAGE = 50;
const MOST = 1000;

export function refusalsPage({ about, query }) {
  const go = (changes) => {
    const kept = Object.entries({ ...query, ...changes }).filter(([, value]) => value);
    location.hash = `#/refusals?${new URLSearchParams(kept)}`;
  };
  const onchange = ({ target }) => go({ [target.name]: target.value });
  const choice = (name, options) =>
    html("select", { name, "aria-label": name, onchange },
      html("option", { value: "" }, `Any ${name}`),
      options.map((one) => html("option", { selected: one === query[name] && "" }, one)));

  const feed = html("section", { class: "feed" });
  const frame = html("div", {},
    html("div", { class: "filters" },
      html("h1", {}, "Refusals"),
      choice("verdict", VERDICTS), choice("wiring", about.wirings), choice("reason", about.reasons),
      html("input", { name: "q", type: "search", value: query.q, onchange, "aria-label": "filter",
        placeholder: "Type, subject or id" })),
    feed);

  function draw(rows) {
    const headings = ["Time (UTC)", "Event", "Verdict", "Reason", "Type", "Subject", "Wiring", "Owner"];
    const shown = Number(query.rows ?? PAGE);
    const more = html("button", { onclick: () => go({ rows: Math.min(shown * 2, MOST) }) }, "Show older");
    feed.replaceChildren(
      rows.length ? table(headings, rows.map(cells)) : empty("No refused events match."),
      rows.length === shown && shown < MOST ? more : "");
  }
  return { frame, draw, live: true, load: () => ask("refusals", query) };
}

const cells = (row) => [
  moment(row.time),
  eventAnchor(row.event),
  badge(row.verdict),
  row.verdict === "delivered" ? `${row.reason} (waived)` : row.reason,
  theirs(row.type),
  theirs(row.subject ?? ""),
  row.wiring,
  row.owner,
];
