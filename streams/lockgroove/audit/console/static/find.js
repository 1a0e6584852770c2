import { alarmCards } from "./alarms.js";
import { FIRST_ROWS, MOST_ROWS, address, ask, eventLink } from "./api.js";
import { html } from "./dom.js";
import { card, counted, eventTable, steps, theirs } from "./parts.js";

export function findPage({ about, query }) {
  const { q = "", rows = FIRST_ROWS } = query;

  function draw(found) {
    const { events } = found;
    if (events.length === 0) return nothingFound(q, found, about);
    if (events.length === 1) return location.replace(eventLink(found.is_event_id ? q : events[0].event));
    const isCut = events.length === Number(rows);
    return [
      html("h1", {}, isCut ? `The latest ${counted(events.length, "event")}` : counted(events.length, "event"), " for ", theirs(q)),
      html("section", { class: "feed" }, eventTable(events),
        isCut && rows < MOST_ROWS && html("a", { href: address("find", { q, rows: MOST_ROWS }) }, "Show older")),
      card("Next steps", steps(found.next)),
    ];
  }
  return { title: `Search for ${q}`, draw, isLive: (found) => !found.events.length, load: () => ask("find", query) };
}

export function nothingFound(name, { is_event_id: isEventId, alarms, next }, about) {
  const causes = isEventId
    ? ["It may not have been judged yet. If so, it will appear here by itself.",
      ["It may be older than the topology's ", html("code", {}, "journal_retention"), ", and then only an export has it."],
      "The id may be mistyped, or be that of a record which is not an event."]
    : ["A producer's id or a subject must match exactly, in case too.",
      "An event id looks like k3v7q2xa-4-1093, and starts with the id of its own deployment.",
      ["Events older than the topology's ", html("code", {}, "journal_retention"), " are only in exports."]];
  return [
    html("h1", {}, "Nothing on record for ", theirs(name)),
    alarmCards(alarms, { about }),
    card("Why that can be", html("ul", {}, causes.map((one) => html("li", {}, one)))),
    card("Next steps",
      html("p", {}, "Search above by the producer's id or the subject, or look through the ",
        html("a", { href: address("refusals") }, "latest refusals"), "."),
      steps(next)),
  ];
}
