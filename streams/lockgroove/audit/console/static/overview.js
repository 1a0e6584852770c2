// What `lockgroove status` shows. An export has no workers, lag or paused partitions to tell of.

import { alarmLine } from "./alarms.js";
import { address, ask } from "./api.js";
import { html } from "./dom.js";
import { badge, card, command, counted, empty, eventAnchor, finding, keyed, moment, more, number, prose, quiet, table, theirs, wiringAnchor } from "./parts.js";
import { stateBadge } from "./wirings.js";

const VERDICTS = ["delivered", "suppressed-loop", "budget-exhausted", "rejected"];
const LISTED = 8;

export function overviewPage({ about }) {
  const draw = (status) => [
    html("div", { class: "heading" }, html("h1", {}, "Overview"), quiet("as of ", moment(status.time))),
    status.problems && problems(status),
    tiles(status),
    html("div", { class: "columns" },
      html("div", {}, card(about.export ? "Alarms that were open" : "Open alarms",
        status.alarms.length ? list(status.alarms.map(alarmLine)) : empty("No alarm in the last ten minutes.")),
        lastHour(status.last_hour, about)),
      html("div", {},
        status.stopped.length > 0 && card("Stopped wirings", list(status.stopped.map((one) => stopped(one, about)))),
        status.paused?.length > 0 && card("Paused partitions", list(status.paused.map(paused))),
        status.attempts.length > 0 && card("Open attempts", list(status.attempts.map(attempt))),
        status.lag && processes(status),
        deployment(status))),
  ];
  return { title: "Overview", draw, isLive: () => true, load: () => ask("overview") };
}

const list = (items) => [
  html("ul", { class: "alarms" }, items.slice(0, LISTED)),
  items.length > LISTED && more(`and ${number(items.length - LISTED)} more`, html("ul", { class: "alarms" }, items.slice(LISTED))),
];

const figure = (count, isEstimated) => `${isEstimated ? "about " : ""}${number(count)}`;

function problems({ health, problems: found }) {
  if (!found.length) return finding("running", "Nothing needs attention.");
  return html("section", { class: `alarm ${health}`, "data-key": "problems" },
    html("h2", {}, "Needs attention"),
    found.map((one) => html("div", { class: "problem", "data-key": one.about },
      html("p", {}, badge(one.level), " ", one.summary), command(one.command))));
}

function tiles({ workers, lag, paused: partitions, stopped: wirings, alarms, attempts, problems: found = [] }) {
  const tile = (about, name, value) =>
    html("div", { class: found.find((one) => one.about === about)?.level }, html("dt", {}, name), html("dd", {}, value));
  return html("dl", { class: "tiles" },
    workers && tile("workers", "Workers", number(workers.length)),
    lag && tile("lag", "Records waiting", figure(lag.records, lag.estimated)),
    partitions && tile("paused", "Paused partitions", number(partitions.length)),
    tile("stopped", "Stopped wirings", number(wirings.length)),
    tile("alarms", "Open alarms", number(alarms.length)),
    tile("attempts", "Open attempts", number(attempts.length)));
}

const stopped = (one, about) =>
  html("li", { "data-key": one.wiring },
    html("div", {}, stateBadge(one, about), " ", wiringAnchor(one.wiring), " ", quiet(`owned by ${one.owner}`)),
    html("div", {}, moment(one.since), " by ", theirs(one.reason ? `${one.by}: ${one.reason}` : one.by)),
    one.command && command(one.command));

const paused = (one) =>
  html("li", { "data-key": one.place },
    html("div", {}, badge("critical", one.trouble), " ", moment(one.since)),
    html("div", {}, `${one.summary}. `, prose(one.fix)),
    command(one.command));

const attempt = (one) =>
  html("li", { "data-key": one.grant },
    html("div", {}, badge(one.state), " ", one.attempt && eventAnchor(one.attempt)),
    html("div", {}, `${one.to} has until `, moment(one.due)),
    one.command && command(one.command));

function processes({ workers, handlers, lag }) {
  const waited = ({ wait_seconds: seconds }) => (seconds === null ? "" : counted(seconds, "second"));
  return card("Workers and lag",
    workers === null && html("p", {}, "This cluster does not say who its workers are."),
    workers?.length === 0 && html("p", {}, "No worker is running."),
    workers?.length > 0 && table(["Worker's host", "Partitions"], workers.map((one) => [one.host, number(one.partitions)]), "counts"),
    table(["Stage", "Waiting", "Longest wait"], lag.stages.map((one) => [one.stage, figure(one.records, one.estimated), waited(one)]), "counts"),
    handlers?.length > 0 && table(["Handler", "Processes", "Events behind", "Longest wait"],
      handlers.map((one) => [one.wiring, number(one.processes), figure(one.behind, one.estimated), waited(one)]), "counts"));
}

const deployment = ({ version, newest_version: newest, policy, partitions }) =>
  card("The deployment",
    html("p", {}, `Version ${version}, with ${counted(partitions, "partition")}`, policy && `, under policy ${policy}`, "."),
    version < newest && [html("p", {}, `Version ${newest} is available. To see what it changes:`), command("lockgroove apply --upgrade --dry-run")]);

function lastHour({ wirings, estimated }, about) {
  const cell = (wiring, verdict, count) => {
    const text = figure(count, count && estimated.includes(verdict));
    if (!count) return quiet(text);
    return verdict === "delivered" ? text : html("a", { href: address("refusals", { wiring, verdict }), class: `count ${verdict}` }, text);
  };
  const rows = wirings.map(({ wiring, verdicts }) =>
    keyed(wiring, [wiringAnchor(wiring), ...VERDICTS.map((verdict) => cell(wiring, verdict, verdicts[verdict]))]));
  return card(about.export ? "Verdicts in the hour before the export" : "Verdicts in the last hour",
    table(["Wiring", "Delivered", "Suppressed", "Exhausted", "Rejected"], rows, "counts"));
}
