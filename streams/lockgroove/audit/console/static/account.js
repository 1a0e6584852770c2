import { address, ask } from "./api.js";
import { html } from "./dom.js";
import { card, counted, empty, eventAnchor, moment, number, table } from "./parts.js";
import { meter } from "./plots.js";

const shortName = (account) => account.slice(0, 12);

function use({ used, limits, per, until, lineage_count: lineages }) {
  const capped = Object.keys(limits).filter((name) => limits[name] !== null);
  return [
    html("p", {}, `At least this much, in ${counted(lineages, "lineage")}, in the ${per} up to `, moment(until), ":"),
    html("div", { class: "plots" }, capped.map((name) => html("figure", {}, meter(name, used[name], limits[name])))),
  ];
}

export const accountCard = ({ account, account_use: used }) =>
  card("Its account",
    html("p", {}, html("a", { href: address(`account/${account}`), class: "mono" }, shortName(account)),
      " is the start of a keyed hash of the account's name."),
    used && use(used));

export function accountPage({ argument: id }) {
  function draw(account) {
    const rows = account.lineages.map((one) =>
      [eventAnchor(one.root), moment(one.time), number(one.events), number(one.tokens), number(one.cost)]);
    const title = rows.length < account.lineage_count ? `Its latest ${rows.length} lineages` : "Its lineages";
    return [
      html("h1", {}, "Account ", html("span", { class: "mono" }, shortName(id))),
      card("Use of its cap", use(account)),
      card(title, rows.length
        ? table(["Root", "Last active", "Events", "Tokens", "Cost"], rows)
        : empty("It has used nothing in this window.")),
    ];
  }
  return { title: `Account ${shortName(id)}`, draw, isLive: () => true, load: () => ask("account", { id }) };
}
