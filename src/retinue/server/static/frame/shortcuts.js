// Keyboard shortcuts. None of them changes a run.
import { go, link } from "../lib/address.js";
import { html } from "../lib/html.js";
import { toggleTheme } from "../lib/theme.js";
import { showDialog } from "../ui/actions.js";
import { Facts } from "../ui/parts.js";

const find = (selector) => document.querySelector(selector);
const focus = (selector) => () => find(selector)?.focus();

function searchRuns() {
  if (!find('[data-key="/"]')) go(link("runs"));
  queueMicrotask(focus('[data-key="/"]')); // after the redraw, which is queued already
}

const SHORTCUTS = {
  n: ["New conversation", () => go(link(""))],
  i: ["Inbox", () => go(link("inbox"))],
  "/": ["Search the runs", searchRuns],
  r: ["Go to the latest runs", () => (find('.recent [aria-current="true"]') ?? find(".recent a"))?.focus()],
  s: ["Go to the steps", focus("[role=tree]")],
  f: ["Find in this run", focus('[data-key="f"]')],
  e: ["Next error", () => find('[data-key="e"]')?.click()],
  a: ["Go to the first open request", focus('.request[data-done="false"] input')],
  m: ["Go to the message box", focus(".composer textarea")],
  t: ["Light or dark", toggleTheme],
  "?": ["Show these shortcuts", showShortcuts],
};

export function showShortcuts() {
  const keys = [...Object.entries(SHORTCUTS), ["↑ ↓ ← →", ["Move, fold and unfold"]], ["Esc", ["Leave a field"]]];
  showDialog("Shortcuts", (close) => html`
    <${Facts} pairs=${keys.map(([key, [meaning]]) => [html`<kbd>${key}</kbd>`, meaning])} />
    <div class="buttons"><button onClick=${() => close()}>Close</button></div>`);
}

export function onShortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || find("dialog")) return;
  if (event.target.matches("input, textarea, select")) return event.key === "Escape" && find("main")?.focus();
  if (!Object.hasOwn(SHORTCUTS, event.key)) return;
  event.preventDefault();
  SHORTCUTS[event.key][1]();
}
