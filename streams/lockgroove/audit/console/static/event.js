import { ask, badge, card, eventAnchor, html, moment, number, table, theirs } from "./dom.js";
import { picture } from "./picture.js";
import { burnPlots, convergencePlot } from "./plots.js";

export function eventPage({ about, argument }) {
  const frame = html("div");
  const id = () => decodeURIComponent(argument);

  function draw(story) {
    const events = `${number(story.events)} event${story.events === 1 ? "" : "s"}`;
    const claimed = story.claimed ? " (claimed: it shares its topic)" : "";
    frame.replaceChildren(
      html("h1", {}, theirs(story.type || "(no type)"), " ", badge(story.verdict)),
      html("p", { class: "facts" },
        eventAnchor(story.event), story.subject && theirs(story.subject),
        html("span", {}, `from ${story.wiring}${claimed}, owned by ${story.owner}`), moment(story.time)),
      html("p", { class: `finding ${story.verdict}` }, finding(story)),
      html("div", { class: "columns" },
        html("div", {}, card(`Its lineage: ${events}`, picture(story)), about.payloads && payloads(story.event)),
        html("div", {},
          story.loop && comparison(story.loop),
          story.steps.length > 0 && card("The steps that its call kept repeating",
            table(["Type", "Subject"], story.steps.map((step) => [theirs(step.type), theirs(step.subject ?? "")]))),
          story.links.length > 0 && card("Its other causes", table(["Event"], story.links.map((id) => [eventAnchor(id)]))),
          story.laps.length > 0 && laps(story),
          card("Budget burn", burnPlots(story)))));
  }
  return { frame, draw, load: () => ask("event", { id: id() }) };
}

function finding({ verdict, reason, loop, limit, used, detail, waived_by: waiver, depth, steps, rehash, wiring, owner }) {
  const waived = waiver ? ` It was still delivered (${waiver}).` : "";
  if (reason === "loop" && loop?.cycle) {
    const ring = [...loop.cycle, loop.cycle[0]].join(" → ");
    return `The same data came back through ${ring}. ${loop.responsible} is responsible, and its owner is ${loop.owner}.${waived}`;
  }
  if (steps.length) return `${wiring} went round a loop inside one call. Its owner is ${owner}.`;
  if (rehash && !reason) return `Delivered at depth ${depth}. The last turns said nothing new, so this may be going in circles.`;
  if (limit) return `The ${reason} budget is exhausted: this event brought it to ${number(used)} of ${number(limit)}.${waived}`;
  if (reason) return `Reason: ${reason}${detail ? ` (${detail})` : ""}.${waived}`;
  return verdict === "attempt" ? "A person corrected the refused event, and one handler received the correction." : `Delivered at depth ${depth}.`;
}

const paths = (list) => list.slice(0, 12).map((path) => html("code", {}, path));

function comparison({ first, again, ignored }) {
  let said = "One of the payloads is no longer on record.";
  if (ignored) said = ignored.length ? ["They differ only in ignored fields: ", paths(ignored)] : "The payloads are equal.";
  return card("The two occurrences", html("p", {}, eventAnchor(first), " and ", eventAnchor(again)), html("p", {}, said));
}

function laps(story) {
  const [sentence, ...lines] = story.trend.split("\n");
  const rows = story.laps.slice(-6).map((lap) => [
    number(lap.depth), eventAnchor(lap.event), lap.changed.length ? paths(lap.changed) : "nothing",
  ]);
  return card("Is it converging?",
    html("p", {}, sentence),
    lines.length > 0 && html("pre", {}, lines.join("\n")),
    story.laps.length > 1 && convergencePlot(story.laps),
    table(["Depth", "Lap", "What changed"], rows));
}

function payloads(id) {
  const place = html("div", { class: "payloads" });
  async function onclick() {
    const shown = (await ask("event", { id, payloads: 1 })).payloads;
    const lines = shown.map((one) => one.text.split("\n"));
    place.replaceChildren(...shown.map((one, at) => {
      const others = new Set(lines[1 - at] ?? lines[at]);
      const marked = lines[at].map((line) => html(others.has(line) ? "span" : "mark", {}, `${line}\n`));
      return html("div", {}, eventAnchor(one.event), html("pre", {}, marked));
    }));
  }
  place.append(html("button", { onclick }, "Show payloads"));
  return card("Payloads", place);
}
