// Any two events of a path, side by side. No payload is fetched until someone asks.

import { ask } from "./api.js";
import { html, patch } from "./dom.js";
import { card, counted, eventAnchor, prose, quiet, shortened } from "./parts.js";

export function payloadsCard({ comparable, event, loop, laps }) {
  const lastLap = comparable.find((one) => one.event === (loop ? event : laps.at(-1)?.event ?? event));
  const earlier = comparable.slice(0, comparable.indexOf(lastLap));
  const before = loop?.first ?? (earlier.findLast((one) => one.type === lastLap.type) ?? earlier.at(-1) ?? lastLap).event;
  const sides = html("div", { class: "payloads" });
  let turn = 0;

  async function show() {
    const mine = ++turn;
    const [a, b] = choices.map((select) => select.value);
    if (!sides.hasChildNodes()) patch(sides, quiet("Loading…"));
    const drawn = await ask("compare", { a, b }).then(
      (answer) => (a === b ? side(answer[0]) : answer.map((one, at) => side(one, answer[1 - at]))),
      (error) => html("p", { role: "alert" }, prose(error.message)));
    if (mine === turn) patch(sides, drawn);
  }

  const choice = (label, chosen) =>
    html("select", { "aria-label": label, onchange: () => turn && show() }, comparable.map((one) =>
      html("option", { value: one.event, selected: one.event === chosen && "" },
        `depth ${one.depth}: ${shortened(one.type, 40)} (${one.event})`)));
  const choices = [choice("First event to compare", before), choice("Second event to compare", lastLap.event)];
  return card("Payloads",
    html("div", { class: "filters" }, comparable.length > 1 && choices, html("button", { onclick: show }, "Show payloads")),
    sides);
}

function difference(own, others) {
  if (own) return `differs in ${counted(own, "line")}`;
  return others ? "lacks the lines that are marked in the other" : "has the same data as the other";
}

const side = ({ event, lines, differing }, other) =>
  html("div", {},
    html("p", {}, eventAnchor(event), " ", other && quiet(difference(differing, other.differing))),
    html("pre", { tabindex: 0, role: "group", "aria-label": `The payload of ${event}` },
      lines.map(({ text, differs }) => html(differs ? "mark" : "span", {}, `${text}\n`))));
