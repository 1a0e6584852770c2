// The address after # says all that a page shows, so any page can be shared.

import { ask, eventLink } from "./dom.js";
import { eventPage } from "./event.js";
import { recoveryPage } from "./recovery.js";
import { refusalsPage } from "./refusals.js";
import { wiringsPage } from "./wirings.js";

const PAGES = { refusals: refusalsPage, event: eventPage, wirings: wiringsPage, recovery: recoveryPage };
const REFRESH_EVERY = 2000;

const trouble = document.querySelector("#trouble");
const about = await ask("about");
let visit = 0;

// A page gives its frame, and may give a view to ask for again and again, with how to draw it.
async function open() {
  const mine = ++visit;
  const [path, search] = location.hash.slice(2).split("?");
  const [name, argument = ""] = path.split("/");
  const current = Object.hasOwn(PAGES, name) ? name : "refusals";
  for (const link of document.querySelectorAll("nav a")) {
    link.classList.toggle("current", link.hash === `#/${current}`);
  }
  const query = Object.fromEntries(new URLSearchParams(search));
  const page = PAGES[current]({ about, query, argument });
  document.querySelector("main").replaceChildren(page.frame);

  let drawn;
  do {
    try {
      const answer = await page.load();
      if (mine !== visit) return;
      if (JSON.stringify(answer) !== drawn) page.draw(answer);
      drawn = JSON.stringify(answer);
      trouble.hidden = true;
    } catch (error) {
      if (mine !== visit) return;
      trouble.textContent = error instanceof TypeError ? "The console is not responding." : error.message;
      trouble.hidden = false;
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_EVERY));
  } while (mine === visit && (page.live || !drawn));
}

document.querySelector("#name").textContent = about.name;
document.querySelector("#find").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = eventLink(event.target.querySelector("input").value.trim());
});
addEventListener("hashchange", open);
open();
