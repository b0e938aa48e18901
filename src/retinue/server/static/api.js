// The server's API. Every URL is relative, so the page works under any prefix.
import { dialog, el } from "./dom.js";

const TOKEN = `retinue.token:${location.pathname}`;
let asking = null;
let declined = false;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function signOut() {
  sessionStorage.removeItem(TOKEN);
  location.reload();
}

async function askForToken() {
  const field = el("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", "aria-label": "Token" });
  const why = hasToken() ? "The server refused that token." : "This server needs a bearer token.";
  declined = !(await dialog("Sign in", "Sign in", el("p.muted", `${why} It is kept in this tab only.`), field));
  if (!declined) sessionStorage.setItem(TOKEN, field.value.trim());
  asking = null;
}

async function request(path, { method = "GET", body, signal } = {}) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
    const response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) }).catch((error) => {
      throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status !== 401 || declined) {
      const problem = await response.json().catch(() => null);
      const message = problem?.error?.message ?? `The server answered ${response.status}.`;
      throw Object.assign(new Error(message), { status: response.status });
    }
    if (token === sessionStorage.getItem(TOKEN)) await (asking ??= askForToken());
  }
}

/** Keeps every digit of an integer that a float would round: an approval must show the id that the tool gets. */
export function parse(text) {
  if (!JSON.rawJSON || !/(?<![\d.])\d{16}/.test(text)) return JSON.parse(text);
  const rounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, { source }) => (rounded(value) ? JSON.rawJSON(source) : value));
}

const read = async (response) => parse(await response.text());
export const get = (path, signal) => request(path, { signal }).then(read);
export const post = (path, body = {}) => request(path, { method: "POST", body }).then(read);
export const remove = (path) => request(path, { method: "DELETE" });
export const runPath = (id) => `v1/runs/${encodeURIComponent(id)}`;
export const runLink = (id) => `#/runs/${encodeURIComponent(id)}`;

/** Yields each network read's events as `{id, event}`. EventSource is no use here: it cannot send a token. */
export async function* follow(id, after, signal) {
  const response = await request(`${runPath(id)}/events?after=${after}`, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const frames = (rest + read.value).split("\n\n");
    rest = frames.pop();
    yield frames.flatMap((frame) => {
      const data = frame.indexOf("\ndata: ");
      if (data < 0 || frame.startsWith("event: error")) return []; // the next poll finds out what went wrong
      return { id: frame.startsWith("id: ") ? parseInt(frame.slice(4)) : null, event: parse(frame.slice(data + 7)) };
    });
  }
}

const changes = new EventTarget();

/** Tells every view that a run has changed, so that none waits for its next poll. */
export const changed = () => changes.dispatchEvent(new Event("change"));

/** Resolves after a change or a few seconds, whichever is first. A hidden tab waits until it is shown. */
export function nextChange() {
  return new Promise((resolve) => {
    const done = new AbortController();
    const wake = () => {
      if (document.hidden) return;
      clearTimeout(timer);
      done.abort();
      resolve();
    };
    const timer = setTimeout(wake, 3000);
    changes.addEventListener("change", wake, { signal: done.signal });
    document.addEventListener("visibilitychange", wake, { signal: done.signal });
  });
}

/** Calls `refresh` now and after every change, until `signal` aborts. */
export async function poll(refresh, onError, signal) {
  while (!signal?.aborted) {
    const next = nextChange();
    await refresh().catch((error) => signal?.aborted || onError(error));
    await next;
  }
}
