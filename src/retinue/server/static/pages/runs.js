// All the runs, with search and filters.
import { setParams } from "../lib/address.js";
import { get } from "../lib/api.js";
import { ago, cost, count, gist, moment } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useRunPages } from "../lib/loading.js";
import { conversationLink, runKey, runLink } from "../lib/runs.js";
import { Badge, Page, Problem, Table, statusWord } from "../ui/parts.js";

const STATUSES = ["running", "queued", "paused", "completed", "failed", "cancelled", "interrupted"];
const FIELDS = { session: "session_id", member: "member", user: "user_id" };
const FEEDBACK = { good: { min_score: 0.5 }, bad: { max_score: 0.49 }, any: { has_feedback: true } };
const TYPING_MS = 150;

function unquoted(text) {
  try {
    return text.startsWith('"') ? JSON.parse(text) : text;
  } catch {
    return text.replaceAll('"', ""); // the closing quote is yet to be typed
  }
}

/** Reads `refund member:"front desk" ticket=42` as the API's query. */
function readFilter(text) {
  const [filter, words] = [{ metadata: [] }, []];
  for (const [term] of text.matchAll(/(?:[^\s"]|"(?:[^"\\]|\\.)*"?)+/g)) {
    const [, field, value] = term.match(/^(\w+):(.*)$/s) ?? [];
    if (Object.hasOwn(FIELDS, field)) filter[FIELDS[field]] = unquoted(value);
    else if (/^[\w.-]+=/.test(term)) filter.metadata.push(term);
    else words.push(unquoted(term));
  }
  return { ...filter, q: words.join(" ") };
}

const COLUMNS = [
  ["Asked", (run) => html`<a href=${runLink(run)}>${gist(run.input) || run.run_id}</a>`, "main"],
  ["Status", (run) => html`<${Badge} status=${run.status} />`, "bare"],
  ["Member", (run) => run.member, "bare"],
  ["Conversation", (run) => run.session_id && html`<a href=${conversationLink(run)}>${run.session_id}</a>`, "wide-only"],
  ["Tokens", (run) => count(run.usage.total_tokens), "number wide-only"],
  ["Cost", (run) => cost(run.usage), "number bare"],
  ["Started", (run) => html`<span title=${moment(run.created)}>${ago(run.created)}</span>`, "number bare"],
];

/** Up and down move between the runs, from the search box too. */
function onKeyDown(event) {
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const stops = [...event.currentTarget.querySelectorAll("input, td.main a")];
  if (!by || !stops.includes(event.target)) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + by]?.focus();
}

export function RunsPage({ params: { q = "", status = "", feedback = "" } }) {
  const loadPage = async (before, signal) => {
    if (q && !before) await new Promise((resolve) => setTimeout(resolve, TYPING_MS));
    return get("v1/runs", { ...readFilter(q), ...FEEDBACK[feedback], status, before }, signal);
  };
  const { runs, error, more } = useRunPages(loadPage, [q, status, feedback]);
  return html`
    <${Page} title="Runs" wide>
      <div class="stack" onKeyDown=${onKeyDown}>
        <div class="controls">
          <input type="search" aria-label="Search runs" placeholder="What was asked, or a run's id" data-key="/" value=${q}
            onInput=${(event) => setParams({ q: event.target.value }, { replace: Boolean(q) })} />
          <select aria-label="Status" value=${status} onChange=${(event) => setParams({ status: event.target.value })}>
            <option value="">Any status</option>
            ${STATUSES.map((name) => html`<option value=${name}>${statusWord(name)}</option>`)}
          </select>
          <select aria-label="Feedback" value=${feedback} onChange=${(event) => setParams({ feedback: event.target.value })}>
            <option value="">Rated or not</option><option value="good">rated good</option><option value="bad">rated bad</option><option value="any">with feedback</option>
          </select>
        </div>
        <p class="muted">Narrow it with <code>session:ID</code>, <code>member:NAME</code>, <code>user:ID</code> or metadata as <code>KEY=VALUE</code>.</p>
        <${Problem} error=${error} />
        ${runs?.length > 0 && html`<${Table} label="Runs" columns=${COLUMNS} rows=${runs} rowKey=${runKey} />`}
        ${runs?.length === 0 && html`<p class="empty">${q || status || feedback ? "No run matches." : "There are no runs yet."}</p>`}
        ${more && html`<button onClick=${more}>Show older runs</button>`}
      </div>
    <//>`;
}
