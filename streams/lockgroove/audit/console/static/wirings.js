import { alarmCards } from "./alarms.js";
import { ask } from "./api.js";
import { html } from "./dom.js";
import { graph } from "./graph.js";
import { badge, card, keyed, moment, steps, table, theirs, wiringAnchor } from "./parts.js";

// An export knows only how things stood when it was made.
export const stateBadge = ({ state }, about) =>
  about.export ? badge(state === "running" ? "neutral" : state, `was ${state}`) : badge(state);

const stoppedSince = (one) => [moment(one.since), " by ", theirs(one.why ? `${one.by}: ${one.why}` : one.by)];

export function wiringsPage({ about, query }) {
  function draw({ wirings, edges, cycles, alarms }) {
    const rows = wirings.map((one) => keyed(one.name, [
      wiringAnchor(one.name), one.kind, one.owner, one.mode, stateBadge(one, about), one.since && stoppedSince(one),
    ]));
    const next = wirings.flatMap((one) => one.next);
    const rings = cycles.map((ring) => html("li", {}, ring.replaceAll(" -> ", " → ")));
    return [
      html("h1", {}, "Wirings"),
      alarmCards(alarms, { about }),
      next.length > 0 && card("Next steps", steps(next)),
      card("Event flow between wirings, declared and recently observed",
        html("div", { class: "scrolls", tabindex: 0, role: "group", "aria-label": "The graph of wirings" }, graph(wirings, edges)),
        edges.length > 0 && html("p", { class: "hint" }, "The graph scrolls sideways.")),
      rings.length > 0 && card("Cycles", html("ul", {}, rings)),
      card(about.export ? "Switches, when the export was made" : "Switches",
        table(["Wiring", "Kind", "Owner", "Mode", "State", "Since"], rows)),
    ];
  }
  return { title: "Wirings", draw, isLive: () => true, load: () => ask("wirings", { alarm: query.alarm }) };
}
