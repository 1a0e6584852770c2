import { ask, badge, card, empty, eventAnchor, html, moment, table, theirs } from "./dom.js";

export function recoveryPage() {
  const frame = html("div");
  const draw = (grants) =>
    frame.replaceChildren(
      html("h1", {}, "Recovery attempts"),
      ...(grants.length ? grants.slice(0, 200).map(story) : [empty("No grant has been submitted.")]));
  return { frame, draw, live: true, load: () => ask("recovery") };
}

function story(grant) {
  const steps = grant.history.slice(-20).map((step) => [
    moment(step.time),
    step.phase ?? `refused: ${step.denial}`,
    theirs([step.by, step.why].filter(Boolean).join(": ")),
    step.output ? eventAnchor(step.output) : "",
  ]);
  const what = grant.to ? `one attempt by ${grant.to} at ` : "the release of ";
  return card([html("span", { class: "mono" }, grant.grant || "(unreadable)"), " ", badge(grant.state)],
    grant.approver && html("p", {}, `${grant.approver} approved ${what}`, eventAnchor(grant.event), ": ",
      html("bdi", {}, grant.reason)),
    table(["Time (UTC)", "Step", "By", "Output"], steps));
}
