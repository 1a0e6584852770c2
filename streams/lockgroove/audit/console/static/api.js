// Addresses, and asking the server.

export class NotFound extends Error {}

// The rows that a list starts with, and the most that it can ask for. views.py has the same two.
export const [FIRST_ROWS, MOST_ROWS] = [50, 1000];

const queryString = (query) => new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();

export function address(path, query = {}) {
  const search = queryString(query);
  return `#/${path}${search && `?${search}`}`;
}

export const eventLink = (id, query) => address(`event/${encodeURIComponent(id)}`, query);

// Keeps the address in step with a page that has changed in place.
export const remember = (link) => history.replaceState(null, "", link);

export async function ask(view, query = {}) {
  const response = await fetch(`api/${view}?${queryString(query)}`).catch(() => null);
  if (response?.status === 401) throw new Error("The access token has changed. Open /?token=TOKEN.");
  const answer = await response?.json().catch(() => undefined);
  if (answer === undefined) throw new Error("The console is not responding.");
  if (response.status === 404) throw new NotFound(answer.error);
  if (!response.ok) throw new Error(`The records cannot be read: ${answer.error}.`);
  return answer;
}
