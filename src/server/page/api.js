// Reads from the service. The token is kept for this tab only.

const TOKEN = "zipper-token";
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const STATUS_SECONDS = 5;
/** Past the service's own default limits on waiting for a turn and on running. */
const READ_SECONDS = 150;
/** A browser has six connections to a host, and the status must never wait for one. */
const READS_AT_ONCE = 4;

export class NeedsToken extends Error {}
export class Unanswered extends Error {}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

/** Takes a token out of the address, so that what is bookmarked or shared has none. */
export function takeTokenFromLink() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const token = fragment.get("token");
  if (token === null) return false;
  if (/^[!-~]+$/.test(token)) setToken(token);
  fragment.delete("token");
  history.replaceState(null, "", `#${fragment}`);
  return true;
}

/** Every number stays the text that it was sent as, since a float cannot hold a BIGINT. */
function parse(text) {
  return JSON.parse(text.replace(STRING_OR_NUMBER, (it) => (it[0] === '"' ? it : `"${it}"`)));
}

/** A parameter may be a list of values, and is left out if it has none. */
export function encode(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, value]),
  );
  return new URLSearchParams(pairs).toString();
}

async function get(path, seconds, ...signals) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const signal = AbortSignal.any([AbortSignal.timeout(seconds * 1000), ...signals]);
  const unanswered = () => {
    const how = signal.aborted ? `did not answer within ${seconds} seconds` : "is not answering";
    throw new Unanswered(`The service ${how}.`);
  };
  const response = await fetch(`api/${path}`, { headers, signal }).catch(unanswered);
  if (response.headers.get("Content-Type") !== "application/json") {
    throw new Error(`The service answered with status ${response.status}.`);
  }
  const answer = parse(await response.text().catch(unanswered));
  if (response.ok) return answer;
  throw response.status === 401 ? new NeedsToken(answer.error) : new Error(answer.error);
}

export const readStatus = () => get("status", STATUS_SECONDS);

const reading = new Set();

/** Reads a view of a table, or of the service if there is no table. */
export async function read(table, view, parameters, signal) {
  while (reading.size >= READS_AT_ONCE) await Promise.race(reading).catch(() => {});
  const path = table ? `tables/${encodeURIComponent(table.table)}/${view}` : view;
  const answer = get(`${path}?${encode(parameters)}`, READ_SECONDS, signal).finally(() => reading.delete(answer));
  reading.add(answer);
  return answer;
}
