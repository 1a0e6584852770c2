// An alarm, in its own words.

import { html } from "./dom.js";
import { badge, command, moment, prose, quiet, theirs } from "./parts.js";

const SEVERITIES = ["critical", "warning", "info"];

// The link's own host is the topology's `console_url`, which may not be how this page was reached.
export const alarmLink = (alarm) => {
  const page = alarm.link.slice(alarm.link.lastIndexOf("#/"));
  return page.includes("?") ? page : `${page}?alarm=${alarm.id}`;
};

const toneOf = (alarm) => (alarm.ended ? "neutral" : alarm.severity);
const renaming = (alarm) => `${alarm.wiring} has since been renamed to ${alarm.renamed_to}.`;

export const alarmLine = (alarm) =>
  html("li", { "data-key": alarm.id },
    html("div", {}, badge(toneOf(alarm), alarm.kind), " ", moment(alarm.last_time), alarm.ended && quiet(", and its cause has ended")),
    html("a", { href: alarmLink(alarm) }, prose(alarm.summary)),
    alarm.renamed_to && quiet(renaming(alarm)));

// The one that the link names comes first, and then the gravest.
export function alarmCards(alarms, { wanted, about }) {
  const rank = (alarm) => (alarm.id === wanted ? -1 : alarm.ended ? SEVERITIES.length : SEVERITIES.indexOf(alarm.severity));
  return alarms.toSorted((a, b) => rank(a) - rank(b)).map((alarm) => alarmCard(alarm, about));
}

function alarmCard(alarm, about) {
  const findings = alarm.findings.map((text) => {
    const [sentence, ...settings] = text.split("\n");
    return [html("p", {}, sentence), settings.length > 0 && html("pre", {}, settings.join("\n"))];
  });
  const lasted = alarm.last_time.slice(0, 19) !== alarm.first_time.slice(0, 19);
  return html("section", { class: `alarm ${toneOf(alarm)}`, "data-key": alarm.id },
    html("div", { class: "heading" },
      html("h2", {}, `Alarm: ${alarm.kind}`), badge(toneOf(alarm), alarm.ended ? "ended" : alarm.severity),
      quiet(moment(alarm.first_time), lasted && [" to ", moment(alarm.last_time)])),
    alarm.ended && html("p", { class: "summary" }, theirs(alarm.ending)),
    html("p", { class: !alarm.ended && "summary" }, alarm.ended && "It said: ", prose(alarm.summary)),
    alarm.renamed_to && html("p", {}, renaming(alarm)),
    findings,
    !alarm.ended && [html("p", {}, prose(alarm.advice)), !about.export && command(alarm.command)]);
}
