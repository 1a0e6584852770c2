// What a lineage has used, who used it, and what its calls reserved.

import { html } from "./dom.js";
import { badge, card, counted, eventAnchor, more, number, quiet, table } from "./parts.js";
import { burnPlot, meter } from "./plots.js";

const TRIES_IN_VIEW = 10;

export function budgetCard({ burn, limits, lineage_spending: spending, events, exceeded, stop_exceeded: stopped }) {
  const used = { events: spending.events, depth: burn.at(-1).depth, tokens: spending.tokens, cost: spending.cost };
  const hit = Object.values(Object.fromEntries([stopped, exceeded].filter(Boolean).map((one) => [one.budget, one])));
  const met = Object.fromEntries(hit.map((one) => [one.budget, one.limit]));
  // The judge gives a figure for these only when one is exceeded.
  const others = hit.filter((one) => !Object.hasOwn(used, one.budget)).map(({ budget, used: count, limit }) =>
    html("figure", {}, meter(budget === "age" ? "age in seconds" : budget, count, limit, true), quiet("With what did not fit.")));
  const most = { ...limits, ...spending.over, ...met };
  const names = ["tokens", "cost", "events", "depth"].filter((name) => Number(used[name]) || most[name] !== null);
  const spent = ["tokens", "cost"].filter((name) => Number(used[name]));
  const shares = spending.shares.map((share) =>
    [share.wiring, number(share.events), ...spent.map((name) => portion(share[name], used[name]))]);
  return card("Budget",
    html("div", { class: "plots" }, others, names.map((name) =>
      html("figure", {},
        meter(name, used[name], most[name], name in met),
        Number(used[name]) > 0 && burn.length > 1 && burnPlot(name, burn, Number(used[name]), most[name])))),
    events > spending.events && html("p", {}, quiet(
      `The budget counts ${number(spending.events)} of the lineage's ${counted(events, "event")}: those that were delivered, and not under a grant.`)),
    shares.length > 0 && [
      html("h3", {}, "Each wiring's share"),
      table(["Wiring", "Events", ...spent.map((name) => name[0].toUpperCase() + name.slice(1))], shares, "shares"),
    ]);
}

const portion = (part, whole) => [number(part), " ", Number(part) > 0 && quiet(`(${Math.round((100 * part) / whole)}%)`)];

const amounts = ({ tokens, cost }) =>
  [Number(tokens) > 0 && counted(tokens, "token"), Number(cost) > 0 && `cost ${number(cost)}`].filter(Boolean).join(", ") || "nothing";

function reservation({ reserved, refused, waits }) {
  return [
    reserved && html("div", {}, badge("accepted", "granted"), " ", amounts(reserved)),
    refused && html("div", {}, badge("budget-exhausted", `refused: ${refused.reason}`), " ", amounts(refused)),
    waits > 0 && html("div", {}, quiet(`told to wait ${counted(waits, "time")}`)),
    !reserved && !refused && !waits && quiet("none"),
  ];
}

const spentBy = (one) => [
  amounts(one.charged ?? one), one.silent && quiet(", no event"),
  one.charged && html("div", {}, quiet(`It timed out or fell silent, so its whole reservation was charged. It reported ${amounts(one)}.`)),
];

// The lineage's rows already show a try that reserved nothing and emitted an event.
export function triesCard({ tries, try_count: count }) {
  if (tries.every((one) => one.emitted && !one.reserved && !one.refused)) return null;
  const rows = tries.map((one) =>
    [one.wiring, eventAnchor(one.event), reservation(one), spentBy(one)]);
  const list = (some) => table(["Wiring", "Called for", "Reservation", "Spent"], some, "stacks");
  const earlier = rows.slice(0, -TRIES_IN_VIEW);
  return card("Calls and their reservations",
    count > rows.length && html("p", {}, `These are the latest ${number(rows.length)} of ${number(count)}.`),
    earlier.length > 0 && more(`Show ${counted(earlier.length, "earlier call")}`, list(earlier)),
    list(rows.slice(-TRIES_IN_VIEW)));
}
