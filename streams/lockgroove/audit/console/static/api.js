// Addresses, and asking the server.

export class NotFound extends Error {}

export function address(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${path}${search && `?${search}`}`;
}

export const eventLink = (id, query) => address(`event/${encodeURIComponent(id)}`, query);

// Keeps the address in step with a page that has changed in place.
export const remember = (link) => history.replaceState(null, "", link);

export async function ask(view, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const response = await fetch(`api/${view}?${search}`).catch(() => null);
  if (response?.status === 401) throw new Error("The access token has changed. Open /?token=TOKEN.");
  const answer = await response?.json().catch(() => undefined);
  if (answer === undefined) throw new Error("The console is not responding.");
  if (response.status === 404) throw new NotFound(answer.error);
  if (!response.ok) throw new Error(`The records cannot be read: ${answer.error}.`);
  return answer;
}
