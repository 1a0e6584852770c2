// The address after # says all that a page shows, so any page can be shared.
//
// A page has a `title`, a `load` that asks the server, and a `draw` that makes nodes of the answer.
// It is loaded until that succeeds, and again for as long as `isLive(answer)`.

import { accountPage } from "./account.js";
import { NotFound, address, ask } from "./api.js";
import { html, patch } from "./dom.js";
import { eventPage } from "./event.js";
import { findPage } from "./find.js";
import { overviewPage } from "./overview.js";
import { moment, prose } from "./parts.js";
import { recoveryPage } from "./recovery.js";
import { refusalsPage } from "./refusals.js";
import { wiringsPage } from "./wirings.js";

const PAGES = {
  overview: overviewPage, refusals: refusalsPage, wirings: wiringsPage, recovery: recoveryPage,
  event: eventPage, find: findPage, account: accountPage,
};
const REFRESH_EVERY = 2000;
const SLOW_AFTER = 5000;

const [main, trouble] = [document.querySelector("main"), document.querySelector("#trouble")];
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
let about;
let turn = 0;

function complain(text) {
  const stale = main.querySelector(".loading") ? "The page will appear" : "What is shown may be stale, and will refresh";
  if (text) patch(trouble, prose(text), ` ${stale} as soon as there is an answer.`);
  trouble.hidden = !text;
}

async function keepDrawn(page) {
  const mine = ++turn;
  const waiting = about.export ? "Still reading the export." : "Kafka is slow to answer, or is down.";
  for (let again = true; again && mine === turn; await pause(REFRESH_EVERY)) {
    const slow = setTimeout(() => mine === turn && trouble.hidden && complain(waiting), SLOW_AFTER);
    const { answer, error } = await page.load().then((answer) => ({ answer }), (error) => ({ error }));
    clearTimeout(slow);
    if (mine !== turn) return;
    complain(error instanceof NotFound ? null : error?.message);
    if (error instanceof NotFound) patch(main, html("h1", {}, "Not found"), html("p", {}, prose(error.message)));
    if (error) continue;
    const nodes = page.draw(answer);
    if (nodes) patch(main, nodes);
    document.title = `${page.title} · ${about.name}${about.export ? " (export)" : ""} · Lockgroove`;
    again = !about.export && page.isLive(answer);
    while (document.hidden) await pause(REFRESH_EVERY);
  }
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function open() {
  const [, name, argument, search] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)/);
  const current = Object.hasOwn(PAGES, name) ? name : "overview";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${current}` ? "page" : null;
  }
  const query = Object.fromEntries(new URLSearchParams(search));
  const page = PAGES[current]({ about, query, argument: decoded(argument), reload: () => keepDrawn(page) });
  const hadFocus = main.contains(document.activeElement);
  document.title = `${page.title} · ${about.name} · Lockgroove`;
  main.replaceChildren(html("h1", {}, page.title), html("p", { class: "loading", role: "status", "data-key": "loading" }, "Loading…"));
  if (hadFocus) main.focus({ preventScroll: true });
  keepDrawn(page);
}

document.querySelector("#find").addEventListener("submit", (event) => {
  event.preventDefault();
  const q = event.target.querySelector("input").value.trim();
  if (q) location.hash = address("find", { q });
});
while (!(about = await ask("about").catch((error) => complain(error.message)))) await pause(REFRESH_EVERY);
document.querySelector("#name").textContent = about.name;
if (about.export) {
  const banner = document.querySelector("#export");
  patch(banner, html("b", {}, "This is an export"), ", made at ", moment(about.export.time), ". Nothing here is live.");
  banner.hidden = false;
}
addEventListener("hashchange", open);
open();
