// The pieces that pages share.

import { address, eventLink } from "./api.js";
import { html } from "./dom.js";

const PATHS_SHOWN = 12;

export const number = (value) => Number(value).toLocaleString("en", { maximumSignificantDigits: 12 });
export const counted = (count, noun) => `${number(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const moment = (time) => html("time", { datetime: time }, `${time.slice(0, 19).replace("T", " ")} UTC`);
export const theirs = (text) => html("bdi", { class: "theirs" }, text);
export const quiet = (...content) => html("span", { class: "quiet" }, content);
export const badge = (kind, text = kind) => html("span", { class: `badge ${kind}` }, text);
export const empty = (...content) => html("p", { class: "empty" }, content);
export const card = (title, ...content) => html("section", { "data-key": title }, html("h2", {}, title), content);
export const finding = (kind, ...content) => html("p", { class: `finding ${kind}` }, content);
export const eventAnchor = (id) => html("a", { href: eventLink(id), class: "mono id" }, id);
export const nowNamed = ({ wiring, renamed_to: name }) => (name ? `${wiring} (now ${name})` : wiring);
export const wiringAnchor = (wiring) => html("a", { href: address("refusals", { wiring }) }, wiring);

// Our own sentences put names and commands between backticks.
export const prose = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? html("code", {}, part) : part));

// A narrow screen stacks each row, and labels its cells. A row may have a `key`, for `patch`.
export function table(headings, rows, kind = "") {
  const line = (cells) =>
    html("tr", { "data-key": cells.key, class: cells.kind },
      cells.map((cell, at) => html("td", { "data-label": headings[at] }, cell !== "" && cell != null && html("span", {}, cell))));
  return html("table", { class: `${kind} ${headings.length > 4 && kind !== "counts" ? "stacks" : ""}` },
    html("thead", {}, html("tr", {}, headings.map((text) => html("th", { scope: "col" }, text)))),
    html("tbody", {}, rows.map(line)));
}

export const keyed = (key, cells, kind) => Object.assign(cells, { key, kind });

export const more = (summary, ...content) => html("details", {}, html("summary", {}, summary), content);

// `places` says how many values a path stands for, where that is more than one.
export function paths(list, places = {}) {
  const codes = list.map((path) => [html("code", {}, path), placesOf([path], places) > 1 && quiet(` ×${number(places[path])}`), " "]);
  const rest = list.slice(PATHS_SHOWN);
  return [codes.slice(0, PATHS_SHOWN), rest.length > 0 && more(`and ${number(placesOf(rest, places))} more`, codes.slice(PATHS_SHOWN))];
}

export const placesOf = (list, places) => list.reduce((sum, path) => sum + (Object.hasOwn(places, path) ? places[path] : 1), 0);

async function copy({ currentTarget: button }) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  // A page that is not on loopback or TLS has no clipboard object.
  const done = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  button.textContent = done || document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

export const command = (text) =>
  html("div", { class: "command" },
    html("code", {}, text.split(/( )/).map((word) => (word === " " ? word : html("span", {}, word)))),
    html("button", { onclick: copy, "aria-live": "polite", title: "Copy this command" }, "Copy"));

export const steps = (list) =>
  list.map((step) => html("div", { class: "step" }, html("p", {}, `${step.why}:`), command(step.command)));

export function outcome({ verdict, reason, attempt, released }) {
  if (attempt) return badge(attempt.state, `attempt: ${attempt.state}`);
  const said = verdict === "delivered" && reason ? `${reason} (waived)` : reason;
  return [badge(verdict), said && [" ", html("span", { class: "reason" }, said)], released && [" ", badge("released")]];
}

export const eventTable = (events) =>
  table(["Time", "Event", "Verdict", "Type", "Subject", "Wiring", "Owner"], events.map((one) =>
    keyed(one.event, [
      moment(one.time), eventAnchor(one.event), outcome(one), theirs(one.type),
      one.subject && theirs(one.subject), nowNamed(one), one.owner,
    ])), "events");
