// The inspector's frame: navigation, routes and shortcuts.
import { get, hasToken, poll, signOut } from "./api.js";
import { newRunView } from "./compose.js";
import { facts } from "./detail.js";
import { dialog, el, fill, icon } from "./dom.js";
import { inboxView, pausedRuns } from "./requests.js";
import { runView } from "./run.js";
import { runList } from "./runs.js";
import { toggleTheme } from "./theme.js";

const byId = (id) => document.getElementById(id);
const main = byId("main");

function start(info) {
  info.clockOffset = info.time - Date.now() / 1000;
  byId("served").textContent = info.member?.name ?? "journal";
  document.title = `${info.member?.name ?? "Journal"} · Retinue`;

  const waiting = el("span.count", { hidden: true });
  const places = [
    el("a", { href: "#/", hidden: !info.member }, icon("plus"), "New run"),
    el("a", { href: "#/inbox" }, icon("inbox"), "Inbox", waiting),
  ];
  fill(byId("places"), places);
  const countWaiting = async () => {
    const { runs, next } = await pausedRuns();
    waiting.textContent = runs.reduce((sum, run) => sum + run.pending.length, 0) + (next ? "+" : "");
    waiting.hidden = !runs.length;
  };
  poll(countWaiting, () => (waiting.hidden = true));
  const { filter, list } = runList(byId("runs"));

  const shortcuts = {
    n: ["New run", () => (location.hash = "#/")],
    i: ["Inbox", () => (location.hash = "#/inbox")],
    "/": ["Filter the runs", () => filter.focus()],
    r: ["Go to the list of runs", () => (list.querySelector("[aria-current]") ?? list.querySelector("a"))?.focus()],
    s: ["Go to the steps", () => main.querySelector("[role=tree]")?.focus()],
    a: ["Go to the first open request", () => main.querySelector(".request input")?.focus()],
    m: ["Go to the message box", () => main.querySelector("textarea")?.focus()],
    t: ["Light or dark", toggleTheme],
    "?": ["Show these keys", showKeys],
  };
  function showKeys() {
    const keys = Object.entries(shortcuts).map(([key, [meaning]]) => [el("kbd", key), meaning]);
    dialog("Keys", null, facts([...keys, [el("kbd", "↑ ↓ ← →"), "Move, fold and unfold"], [el("kbd", "Esc"), "Leave a field"]]));
  }
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (event.target.matches("input, textarea, select")) return event.key === "Escape" && main.focus();
    if (!Object.hasOwn(shortcuts, event.key)) return;
    event.preventDefault();
    shortcuts[event.key][1]();
  });
  fill(
    byId("tools"),
    el("a", { href: "docs" }, "API"),
    el("button", { onclick: showKeys }, "Keys"),
    hasToken() && el("button", { onclick: signOut, title: `Signed in as ${info.user_id}` }, "Sign out"),
    el("button.theme", { onclick: toggleTheme, "aria-label": "Switch between light and dark" }, icon("theme")),
  );

  let view = null;
  function route() {
    view?.abort();
    view = new AbortController();
    const hash = location.hash || "#/";
    for (const link of places) link.ariaCurrent = link.hash === hash ? "page" : null;
    if (hash.startsWith("#/runs/")) runView(main, info, view.signal, decodeURIComponent(hash.slice("#/runs/".length)));
    else if (hash === "#/inbox") inboxView(main, info, view.signal);
    else newRunView(main, info);
  }
  addEventListener("hashchange", route);
  route();
}

get("v1/info").then(start, (error) => {
  const retry = el("button", { onclick: () => location.reload() }, "Try again");
  fill(main, el("div.page.welcome", el("h1", "Not connected"), el("p.muted", error.message), el("div", retry)));
});
