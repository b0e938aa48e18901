// The server's API. Every URL is relative, so the page works under any prefix.
import { ApiError } from "./errors.js";

const TOKEN = `retinue.token:${location.pathname}`;

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
};

/** Fires "refused" when the server wants credentials, and "change" when this page has changed a run. */
export const news = new EventTarget();
export const announceChange = () => news.dispatchEvent(new Event("change"));

function unreachable(error) {
  throw error.name === "AbortError" ? error : new ApiError("unreachable");
}

async function request(path, { method = "GET", body, signal } = {}) {
  const bearer = token.get();
  const headers = { "Content-Type": "application/json", ...(bearer && { Authorization: `Bearer ${bearer}` }) };
  const response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) }).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401 && bearer === token.get()) news.dispatchEvent(new Event("refused"));
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(error?.code ?? "unreachable", error?.message); // a proxy's error page has no code
}

/** Keeps every digit of an integer that a float would round: an approval must show the id that the tool gets. */
export function parse(text) {
  if (!JSON.rawJSON || !/(?<![\d.])\d{16}/.test(text)) return JSON.parse(text);
  const rounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, { source }) => (rounded(value) ? JSON.rawJSON(source) : value));
}

/** JSON that a person typed. */
export function parseTyped(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`That is not valid JSON. ${error.message}`);
  }
}

/** A query string with its `?`. An array repeats its name, and an empty value is left out. */
export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
  return text && `?${text}`;
}

const read = async (response) => parse(await response.text().catch(unreachable));
export const get = (path, values = {}, signal) => request(path + query(values), { signal }).then(read);
export const getFile = (path) => request(path).then((response) => response.blob());

// Even a request that failed may have changed something, if only its response was lost.
const writer = (method) => (path, body = {}) => request(path, { method, body }).then(read).finally(announceChange);
export const [post, put, patch] = ["POST", "PUT", "PATCH"].map(writer);
export const remove = (path) => request(path, { method: "DELETE" }).finally(announceChange);

/** Only a stored event has an id. The others, such as pieces of text, are not sent again. */
const eventOf = (frame) => ({ ...parse(frame.slice(frame.indexOf("\ndata: ") + 7)), stored: frame.startsWith("id: ") });

/** Yields a run's events, a network read at a time. EventSource is no use here: it cannot send a token. */
export async function* follow(path, signal) {
  const response = await request(path, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read().catch(unreachable)).done; ) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    const events = frames.filter((frame) => !frame.startsWith(":")).map(eventOf);
    yield events.filter((event) => event.type !== "error");
    if (events.at(-1)?.type === "error") throw new ApiError(events.at(-1).error.code, events.at(-1).error.message);
  }
}
