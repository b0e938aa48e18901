// The list of runs, with its filters.
import { get, poll, runLink } from "./api.js";
import { action, el, fill, refill } from "./dom.js";
import { ago, gist } from "./format.js";

const PAGE = 50;
const STATUSES = ["running", "queued", "paused", "completed", "failed", "cancelled", "interrupted"];
const FIELDS = { session: "session_id", member: "member", user: "user_id" };

/** Reads `session:s1 member:"front desk" ticket=42` as the API's query. A bare word names a session. */
function parseFilter(text) {
  const query = new URLSearchParams();
  for (const [term] of text.matchAll(/(?:[^\s"]|"[^"]*")+/g)) {
    const [, field, value] = term.match(/^(\w+):(.*)$/) ?? [];
    if (Object.hasOwn(FIELDS, field)) value && query.set(FIELDS[field], value.replaceAll('"', ""));
    else if (term.includes("=")) query.append("metadata", term);
    else query.set("session_id", term.replaceAll('"', ""));
  }
  return query;
}

export function runList(container) {
  const hint = "session:ID, member:NAME, user:ID or a metadata KEY=VALUE";
  const filter = el("input", { type: "search", placeholder: "session:id, key=value", "aria-label": "Filter runs", title: hint });
  const status = el("select", { "aria-label": "Status" }, el("option", { value: "" }, "All"), STATUSES.map((name) => el("option", name)));
  const list = el("div.run-list", { onkeydown: moveFocus });
  let pages = 1;
  let latest = 0;

  async function refresh() {
    const turn = ++latest;
    const query = parseFilter(filter.value);
    if (status.value) query.set("status", status.value);
    const filtered = query.size > 0;
    query.set("limit", PAGE);
    const runs = [];
    let next = null;
    for (let page = 0; page < pages && (page === 0 || next); page++) {
      if (next) query.set("before", next);
      const found = await get(`v1/runs?${query}`);
      runs.push(...found.runs);
      next = found.next;
    }
    if (turn !== latest) return;
    const focused = list.contains(document.activeElement) && document.activeElement.hash;
    refill(list, [filtered, next, runs.map((run) => [run.run_id, run.status, ago(run.created)])], () => [
      runs.map(item),
      !runs.length && el("p.muted", filtered ? `No run matches. Filter by ${hint}.` : "No runs yet."),
      next && el("button", { onclick: action(() => (pages++, refresh())) }, "Show older runs"),
    ]);
    markCurrent();
    if (focused) [...list.children].find((link) => link.hash === focused)?.focus();
  }

  const showError = (error) => refill(list, error.message, () => el("p.muted", error.message));
  const markCurrent = () => list.querySelectorAll("a").forEach((a) => (a.ariaCurrent = a.hash === location.hash ? "page" : null));
  const filters = el("div.filters", { oninput: () => ((pages = 1), refresh().catch(showError)) }, filter, status);
  addEventListener("hashchange", markCurrent);
  fill(container, filters, list);
  poll(refresh, showError);
  return { filter, list };
}

const item = (run) =>
  el(
    "a",
    { href: runLink(run.run_id), "data-status": run.status },
    el("i.dot"),
    el("span.clip", gist(run.input) || run.run_id),
    el("small.muted.clip", `${run.status} · ${run.member} · ${ago(run.created)}`),
  );

function moveFocus(event) {
  const target = { ArrowDown: event.target.nextElementSibling, ArrowUp: event.target.previousElementSibling }[event.key];
  if (!target) return;
  event.preventDefault();
  target.focus();
}
