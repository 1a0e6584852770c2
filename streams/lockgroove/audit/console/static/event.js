import { accountCard } from "./account.js";
import { alarmCards, alarmLine } from "./alarms.js";
import { NotFound, address, ask, eventLink, remember } from "./api.js";
import { html } from "./dom.js";
import { nothingFound } from "./find.js";
import { findings, lineageState } from "./findings.js";
import { badge, card, counted, eventAnchor, keyed, moment, more, nowNamed, number, outcome, paths, placesOf, quiet, steps, table, theirs } from "./parts.js";
import { payloadsCard } from "./payloads.js";
import { lineageCard } from "./picture.js";
import { convergencePlot } from "./plots.js";
import { budgetCard, triesCard } from "./spending.js";

const ROWS_IN_VIEW = 8;
const SAMPLED = "(sampled)";

export function eventPage({ about, argument, query, reload }) {
  let id = argument;
  let payloads;

  const load = () => ask("event", { id, open: query.open }).catch(async (error) => {
    if (!(error instanceof NotFound)) throw error;
    return { missing: await ask("find", { q: id, alarm: query.alarm }) };
  });

  function unfold(key) {
    query.open = [query.open, key].filter((one) => one != null).join("-");
    reload();
  }

  function draw(story) {
    page.title = story.missing ? `Nothing on record for ${id}` : `${story.type} ${story.event}`;
    if (story.missing) return nothingFound(id, story.missing, about);
    if (story.is_one_of_several) return location.replace(address("find", { q: id }));
    // A subject would come to stand for a later event.
    id = story.note ?? story.event;
    remember(eventLink(id, query));
    payloads ??= about.payloads && payloadsCard(story);
    const commands = story.alarms.filter((alarm) => !alarm.ended).map((alarm) => alarm.command);
    const next = story.next.filter((step) => !commands.includes(step.command));
    return [
      heading(story),
      alarmCards(story.alarms, { wanted: query.alarm, about }),
      findings(story),
      html("div", { class: "columns" },
        html("div", {},
          lineageCard(story, unfold),
          story.loop && occurrences(story.loop),
          story.steps.length > 0 && stepsInCall(story.steps),
          story.causes.length > 0 && otherCauses(story),
          story.effects.length > 0 && otherEffects(story),
          triesCard(story),
          story.laps.length > 0 && story.trend && laps(story)),
        html("div", {},
          next.length > 0 && card("Next steps", steps(next)),
          budgetCard(story),
          story.account && accountCard(story),
          story.element && splitRecord(story),
          story.other_alarms.length > 0 &&
            card("Other alarms of its lineage", html("ul", { class: "alarms" }, story.other_alarms.map(alarmLine))))),
      payloads,
    ];
  }

  const isLive = (story) =>
    Boolean(story.missing) ||
    story.alarms.some((alarm) => alarm.kind === "trip" && !alarm.ended) ||
    story.outcomes.some(({ state }) => state === "admitted" || state === "claimed") ||
    (Boolean(query.alarm) && !story.alarms.some((alarm) => alarm.id === query.alarm) && patience-- > 0);
  let patience = 5; // The link may be opened before the index has its alarm.
  const page = { title: `Event ${id}`, load, draw, isLive };
  return page;
}

function heading(story) {
  const claimed = story.claimed ? " (claimed: it shares its topic)" : "";
  const state = lineageState(story);
  const verdict = story.attempt ? outcome(story) : badge(story.verdict);
  return [
    html("h1", {}, theirs(story.type || "(no type)"), " ", verdict, " ",
      state && story.verdict === "delivered" && badge("budget-exhausted", state)),
    html("p", { class: "facts" },
      eventAnchor(story.event), story.subject && theirs(story.subject),
      html("span", {}, `${story.attempt ? "for an event of" : "from"} ${nowNamed(story)}${claimed}, owned by ${story.owner}`),
      moment(story.time), story.grant && html("span", {}, `under grant ${story.grant}`)),
  ];
}

// A long table keeps its start, or the rows around `at`, and the rest is a click away.
function brief(headings, rows, at = 0) {
  const whole = table(headings, rows);
  if (rows.length <= ROWS_IN_VIEW) return whole;
  const start = Math.max(0, Math.min(at - 2, rows.length - ROWS_IN_VIEW));
  const part = whole.cloneNode(true);
  part.tBodies[0].replaceChildren(...[...part.tBodies[0].rows].slice(start, start + ROWS_IN_VIEW));
  return [part, more(`Show ${number(rows.length)} rows`, whole)];
}

function occurrences({ first, again, ignored, places }) {
  const listed = ignored?.filter((path) => path !== SAMPLED) ?? [];
  const isSampled = ignored?.includes(SAMPLED);
  const where = isSampled ? "" : `, at ${counted(placesOf(listed, places), "place")}`;
  let said = "One of the payloads is no longer on record.";
  if (ignored) said = listed.length ? [`They differ only in ignored fields${where}: `, paths(listed, places)] : "The payloads are equal.";
  return card("The two occurrences",
    html("p", {}, eventAnchor(first), " and ", eventAnchor(again)), html("div", {}, said),
    listed.some((path) => /(^|\.)\*/.test(path)) && html("p", {}, quiet("A * stands for names that may be data. The payloads have them.")),
    isSampled && html("p", {}, quiet("The payloads are large, so only a sample was compared, and more may differ.")));
}

const stepsInCall = (list) =>
  card("The steps that its call kept repeating",
    table(["Type", "Subject", "Fingerprint"], list.map((step) =>
      [theirs(step.type), theirs(step.subject ?? ""), html("span", { class: "mono" }, step.fingerprint.slice(0, 8))])));

const otherCauses = ({ causes, root }) =>
  card("Its other causes",
    html("p", {}, "It joined the lineage of its deepest cause. These decide nothing."),
    brief(["Event", "Type", "Wiring", "Lineage"], causes.map((one) => [
      eventAnchor(one.event), one.root ? theirs(one.type) : quiet("no longer on record"), one.wiring,
      one.root && (one.root === root ? "this one" : eventAnchor(one.root)),
    ])));

const otherEffects = ({ effects, root }) =>
  card("It also led to",
    html("p", {}, "These events name it among their other causes. Each joined the lineage of its deepest cause."),
    brief(["Event", "Type", "Wiring", "Lineage"], effects.map((one) =>
      [eventAnchor(one.event), theirs(one.type), one.wiring, one.root === root ? "this one" : eventAnchor(one.root)])));

function splitRecord({ element, siblings, event }) {
  const rows = siblings.map((one) =>
    keyed(one.event, [`#${one.element.number}`, eventAnchor(one.event), outcome(one)], one.event === event && "focus"));
  return card("Split from one record",
    html("p", {}, `It is element #${element.number} of ${number(element.of)}, counting from 0. Each has its own verdict.`),
    brief(["Element", "Event", "Verdict"], rows, siblings.findIndex((one) => one.event === event)));
}

function laps(story) {
  const [sentence, ...lines] = story.trend.split("\n");
  const rows = story.laps.map((lap) => [
    number(lap.depth), eventAnchor(lap.event), lap.changed.length ? paths(lap.changed) : "nothing",
  ]);
  return card("Is it converging?",
    html("p", {}, sentence),
    lines.length > 0 && html("pre", {}, lines.join("\n")),
    story.laps.length > 1 && convergencePlot(story.laps),
    brief(["Depth", "Lap", "What changed"], rows, rows.length));
}
