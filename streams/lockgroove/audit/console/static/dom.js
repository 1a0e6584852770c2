// Every page is built here, from nodes and text. Nothing is ever parsed as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(3).filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const eventLink = (id) => `#/event/${encodeURIComponent(id)}`;
export const eventAnchor = (id) => html("a", { href: eventLink(id), class: "mono" }, id);
export const badge = (kind, text = kind) => html("span", { class: `badge ${kind}` }, text);
export const number = (value) => Number(value).toLocaleString("en", { maximumSignificantDigits: 9 });
export const moment = (time) => html("time", { datetime: time }, time.slice(0, 19).replace("T", " "));
export const theirs = (text) => html("bdi", { class: "theirs", title: text }, text);
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const card = (title, ...content) => html("section", {}, html("h2", {}, title), content);
export const empty = (text) => html("p", { class: "empty" }, text);

export function table(headings, rows) {
  const head = html("tr", {}, headings.map((text) => html("th", {}, text)));
  const body = rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell))));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, body));
}

export async function ask(view, query = {}) {
  const response = await fetch(`api/${view}?${new URLSearchParams(query)}`);
  if (response.status === 401) throw new Error("The access token has changed. Open /?token=TOKEN.");
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
