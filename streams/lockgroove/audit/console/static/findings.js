// What became of an event and of its lineage, in a sentence or two each.

import { eventAnchor, finding, moment, number, outcome, theirs } from "./parts.js";

const CALLS = { "lockgroove.skip": "was not made", "lockgroove.failure": "did not finish" };

export function findings(story) {
  const { note, released_as: release, released_from: original } = story;
  const ofLineage = lineageFinding(story);
  const isPlain = story.verdict === "delivered" && !story.reason;
  // A plain delivery is not good news in a lineage that is spent, or under an alarm.
  const tone = isPlain && (ofLineage || story.alarms.length || story.rehash) ? "neutral" : story.verdict;
  return [
    ofLineage,
    note && finding("neutral", `${note} is a handler's report, which has no verdict. This page shows its lineage.`),
    !story.attempt && finding(tone, eventFinding(story)),
    story.outcomes.map(({ state, said }) => finding(state, theirs(said))),
    story.attempt && finding("neutral", "This attempt corrects the refused event ", eventAnchor(story.cause), "."),
    release && finding(release.verdict, "It was released as ", eventAnchor(release.event), ": ", outcome(release)),
    original && finding("neutral", "It is the release of ", eventAnchor(original), "."),
    !story.complete && finding("neutral", "The start of its lineage is no longer on record."),
  ];
}

// A reservation that does not fit leaves the rest of the budget to be spent.
export function lineageState({ stop, stop_exceeded: exceeded, lineage_spending: spending }) {
  if (stop?.reason === "cancelled") return "lineage cancelled";
  if (Object.keys(spending.over).length) return "lineage spent";
  if (stop?.reason === "account") return "its account met its cap";
  return stop && (exceeded?.by_reservation ? "a reservation was refused" : "lineage spent");
}

function lineageFinding({ stop, stop_figures: figures, stop_exceeded: exceeded, lineage_spending: spending, reason }) {
  if (stop?.reason === "cancelled") {
    return finding("budget-exhausted", "Its lineage was cancelled by ", theirs(`${stop.by}: ${stop.why}`));
  }
  const over = Object.entries(spending.over).filter(([name]) => name !== reason);
  if (over.length) {
    const said = over.map(([name, limit]) => `its ${name} budget: ${number(spending[name])} of ${number(limit)}`);
    return finding("budget-exhausted", `Its lineage has exceeded ${said.join(", and ")}.`);
  }
  if (!stop || stop.reason === reason) return null;
  let what = exceeded?.by_reservation ? "A call's reservation did not fit its lineage's" : "Its lineage exceeded its";
  if (stop.reason === "account") what = "Some of its lineage's work did not fit the";
  return finding("budget-exhausted", `${what} ${stop.reason} budget${figures ? ` (${figures})` : ""}, by `, moment(stop.time), ".");
}

function eventFinding(story) {
  const { reason, loop, figures, detail, waived_by: waiver, wiring, owner, not_before: turn } = story;
  const waived = waiver && ` It was still delivered (${waiver}).`;
  if (reason === "loop" && loop?.cycle) {
    const ring = [...loop.cycle, loop.cycle[0]].join(" → ");
    return [`The same data came back through ${ring}. ${loop.responsible} is responsible, and its owner is ${loop.owner}.`, waived];
  }
  if (story.steps.length) return `${wiring} went round a loop inside one call. Its owner is ${owner}.`;
  if (reason === "kill-switch") return [`${wiring} was stopped`, waiver ? "." : ", so this event was parked.", waived];
  const call = Object.hasOwn(CALLS, story.type) && story.cause &&
    [`The call of ${wiring} for `, eventAnchor(story.cause), ` ${CALLS[story.type]}. `];
  const what = story.exceeded?.by_reservation ? "Its reservation did not fit" : call ? "It did not fit" : "It exceeded";
  if (figures) return [call, `${what} the ${reason} budget: ${figures}.`, waived];
  if (reason) {
    const first = reason === "duplicate" && story.repeats && [" The first copy is ", eventAnchor(story.repeats), "."];
    return [call, `Reason: ${reason}`, detail && [" (", theirs(detail), ")"], ".", first, waived];
  }
  return [
    `This event was delivered, at depth ${number(story.depth)}.`,
    turn && [" It was paced until ", moment(turn), "."],
    story.rehash && " The last turns said nothing new, so this may be going in circles.",
  ];
}
