import { FIRST_ROWS, MOST_ROWS, address, ask, remember } from "./api.js";
import { html } from "./dom.js";
import { empty, eventTable } from "./parts.js";

const VERDICTS = ["suppressed-loop", "budget-exhausted", "rejected", "delivered"];

export function refusalsPage({ about, query, reload }) {
  let shown = [];

  // The page changes in place, so that the control in use keeps the focus.
  function go(changes) {
    Object.assign(query, changes);
    remember(address("refusals", query));
    reload();
  }
  const onchange = ({ target }) => go({ [target.name]: target.value.trim() });
  const choice = (name, options) =>
    html("select", { name, "aria-label": name, onchange },
      html("option", { value: "" }, `Any ${name}`),
      [...new Set([...options, query[name]])].map((one) => one && html("option", { selected: one === query[name] && "" }, one)));
  const filters = html("div", { class: "filters" },
    html("h1", {}, "Refusals"),
    choice("verdict", VERDICTS), choice("wiring", about.wirings), choice("reason", about.reasons),
    html("input", { name: "q", type: "search", value: query.q, onchange, "aria-label": "filter",
      placeholder: "Type, or exact subject or id" }));

  function draw(rows) {
    const wanted = Number(query.rows ?? FIRST_ROWS);
    const focused = document.activeElement.closest(".feed tr")?.dataset.key;
    const pushedOut = shown.filter((one) => one.event === focused && !rows.some((row) => row.event === focused));
    shown = [...rows, ...pushedOut];
    const onclick = ({ target }) => {
      target.parentNode.querySelector("tbody tr:last-child a").focus();
      go({ rows: Math.min(wanted * 2, MOST_ROWS) });
    };
    const elsewhere = query.q && html("a", { href: address("find", { q: query.q }) }, "Search all events for it.");
    return [filters, html("section", { class: "feed" },
      shown.length ? eventTable(shown) : empty("No refused events match. ", elsewhere),
      rows.length === wanted && wanted < MOST_ROWS && html("button", { onclick }, "Show older"),
      rows.length === MOST_ROWS && empty(`These are the latest ${MOST_ROWS}. Narrow the filters to see older ones.`))];
  }
  return { title: "Refusals", draw, isLive: () => true, load: () => ask("refusals", query) };
}
