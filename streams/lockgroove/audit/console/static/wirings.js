import { alarmCards } from "./alarms.js";
import { ask } from "./api.js";
import { html } from "./dom.js";
import { graph } from "./graph.js";
import { badge, card, keyed, moment, quiet, steps, table, theirs, wiringAnchor } from "./parts.js";

// An export knows only how things stood when it was made.
export const stateBadge = ({ state }, about) =>
  about.export ? badge(state === "running" ? "neutral" : state, `was ${state}`) : badge(state);

const stoppedSince = (one) => [moment(one.since), " by ", theirs(one.why ? `${one.by}: ${one.why}` : one.by)];

const formerly = (one) => one.renamed_from.length > 0 && quiet(` (formerly ${one.renamed_from.join(", ")})`);

// A phone has room for one column of the graph, so it gets this instead, with stopped wirings first.
function flows(wirings, edges, about) {
  const sent = Map.groupBy(edges, (edge) => edge.emitter);
  const isRunning = (one) => one.state === "running";
  return html("ul", { class: "alarms flows" }, wirings.toSorted((a, b) => isRunning(a) - isRunning(b)).map((one) =>
    html("li", { "data-key": one.name },
      html("p", {}, html("b", {}, one.name), " ", isRunning(one) ? quiet(one.kind) : stateBadge(one, about)),
      [...Map.groupBy(sent.get(one.name) ?? [], (edge) => edge.consumer)].map(([consumer, alike]) =>
        html("p", {}, `→ ${consumer} `, quiet(theirs(alike[0].type), alike.length > 1 && ` +${alike.length - 1}`), " ",
          alike.some((edge) => edge.cyclic) && badge("critical", "in a cycle"))))));
}

export function wiringsPage({ about, query }) {
  function draw({ wirings, edges, cycles, alarms }) {
    const rows = wirings.map((one) => keyed(one.name, [
      [wiringAnchor(one.name), formerly(one)], one.kind, one.owner, one.mode, stateBadge(one, about), one.since && stoppedSince(one),
    ]));
    const next = wirings.flatMap((one) => one.next);
    const rings = cycles.map((ring) => html("li", {}, ring.replaceAll(" -> ", " → ")));
    return [
      html("h1", {}, "Wirings"),
      alarmCards(alarms, { about }),
      next.length > 0 && card("Next steps", steps(next)),
      card("Event flow between wirings, declared and recently observed",
        edges.length > 0 && html("p", { class: "hint" }, "The graph scrolls sideways."),
        html("div", { class: "scrolls drawn", tabindex: 0, role: "group", "aria-label": "The graph of wirings" }, graph(wirings, edges)),
        flows(wirings, edges, about)),
      rings.length > 0 && card("Cycles", html("ul", {}, rings)),
      card(about.export ? "Switches, when the export was made" : "Switches",
        table(["Wiring", "Kind", "Owner", "Mode", "State", "Since"], rows)),
    ];
  }
  return { title: "Wirings", draw, isLive: () => true, load: () => ask("wirings", { alarm: query.alarm }) };
}
