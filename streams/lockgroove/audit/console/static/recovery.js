import { FIRST_ROWS, MOST_ROWS, address, ask } from "./api.js";
import { html } from "./dom.js";
import { badge, empty, eventAnchor, moment, more, steps, table, theirs } from "./parts.js";

const STEPS = 100;

export function recoveryPage({ query: { rows = FIRST_ROWS } }) {
  const draw = (grants) => [
    html("h1", {}, "Recovery grants"),
    grants.length ? grants.map(story) : html("section", {}, empty("No grant has been submitted.")),
    grants.length === Number(rows) && html("p", {}, `These are the latest ${rows}. `,
      rows < MOST_ROWS && html("a", { href: address("recovery", { rows: MOST_ROWS }) }, "Show older")),
  ];
  return { title: "Recovery grants", draw, isLive: () => true, load: () => ask("recovery", { rows }) };
}

function story(grant) {
  const history = grant.history.slice(-STEPS).map((step) => [
    moment(step.time),
    step.phase ?? `refused: ${step.denial}`,
    theirs([step.by, step.why].filter(Boolean).join(": ")),
    step.output && eventAnchor(step.output),
  ]);
  return html("section", { "data-key": `grant ${grant.grant}` },
    html("div", { class: "heading" },
      html("h2", { class: "mono" }, grant.grant || "(unreadable)"), badge(grant.state), moment(grant.history.at(-1).time)),
    html("p", {}, theirs(grant.said)),
    html("p", { class: "facts" },
      grant.event && html("span", {}, "For ", eventAnchor(grant.event)),
      grant.attempt && html("span", {}, "The attempt is ", eventAnchor(grant.attempt))),
    steps(grant.next),
    more(grant.history.length > STEPS ? `The last ${STEPS} steps of its history` : "Its history", table(["Time", "Step", "By", "Output"], history, "stacks")));
}
