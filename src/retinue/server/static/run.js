// One run: its summary, what it is waiting for, its live trace, and a box to go on with the conversation.
import { changed, follow, get, poll, post, remove, runPath } from "./api.js";
import { composer, startRun } from "./compose.js";
import { Detail, block, failure } from "./detail.js";
import { action, badge, dialog, el, fill, refill } from "./dom.js";
import { cost, count, duration, filesNamed, gist } from "./format.js";
import { showRequests, whyNot } from "./requests.js";
import { Timeline } from "./timeline.js";
import { Trace, elapsed } from "./trace.js";

const FRAME = 100; // ms between redraws of a live run
const isLive = (run) => run.status === "running" || run.status === "queued";

export function runView(main, info, signal, runId) {
  const path = runPath(runId);
  const trace = new Trace();
  const detail = new Detail(runId);
  const timeline = new Timeline(trace, () => detail.show(timeline.selected, now()));
  const [heading, stats, outcome, requests] = [el("div.heading"), el("dl.stats"), el("div.outcome"), el("div.requests")];
  const offline = el("p.offline", { role: "status", hidden: true });
  const box = composer("", (text) =>
    isLive(run) ? post(`${path}/messages`, { text }) : startRun(info, text, run.session_id),
  );
  const left = el("div.work", requests, outcome, timeline.element, box);
  const page = el("div.run", el("header.summary", heading, stats), offline, el("div.split", left, detail.element));
  let run = null;
  let after = 0;
  let stale = false;

  const ticking = () => run && (isLive(run) || run.status === "paused");
  const now = () => (ticking() ? Math.max(trace.lastTime, Date.now() / 1000 + info.clockOffset) : trace.lastTime);

  function draw() {
    stale = false;
    const time = now();
    timeline.update(time);
    detail.show(timeline.selected, time);
    const usage = isLive(run) ? trace.usage : run.usage;
    const figures = [
      ["Time", trace.root ? duration(elapsed(trace.root, time)) : "–"],
      ["Model calls", count(usage.model_calls)],
      ["Tokens", count(usage.total_tokens)],
      ["Cost", cost(usage.cost)],
    ];
    refill(stats, figures, () => figures.map(([name, value]) => el("div", el("dt", name), el("dd", value))));
  }

  async function load() {
    run = await get(path, signal);
    if (!page.isConnected) fill(main, page);
    offline.hidden = true;
    refill(heading, [run.status, run.run_id], () => headingOf(info, run));
    refill(outcome, [run.status, run.updated], () => outcomeOf(run));
    showRequests(requests, info, [run]);
    box.hidden = !isLive(run) && (!run.session_id || run.status === "paused" || whyNot(info, run.member) !== null);
    box.elements[0].placeholder = isLive(run) ? "Send a message to the run as it works…" : "Continue this conversation…";
    stale = true;
  }

  let followed = null;
  async function refresh() {
    await load();
    const state = `${run.status} ${run.updated}`;
    if (state === followed && !isLive(run)) return;
    for await (const batch of follow(runId, after, signal)) {
      for (const { id, event } of batch) {
        trace.add(event);
        after = id ?? after;
      }
      stale = true;
      if (run.status === "queued" && trace.root) await load();
    }
    followed = state;
    if (isLive(run)) {
      await load();
      if (!isLive(run)) changed();
    }
    draw();
  }

  fill(main);
  poll(refresh, (error) => {
    if (!run || error.status === 404) return fill(main, el("div.page.welcome", el("h1", "No run to show"), el("p.muted", error.message)));
    offline.textContent = `${error.status ? error.message : "The connection was lost."} Trying again…`;
    offline.hidden = false;
  }, signal);
  let frames = 0;
  const timer = setInterval(() => {
    if (run && !document.hidden && (stale || isLive(run) || (ticking() && ++frames % 10 === 0))) draw();
  }, FRAME);
  signal.addEventListener("abort", () => clearInterval(timer));
}

function headingOf(info, run) {
  const path = runPath(run.run_id);
  const button = (label, work) => el("button", { onclick: action(() => work().then(changed)) }, label);
  const erase = async () => {
    if (!(await dialog("Delete this run?", "Delete", el("p.muted", "Its journal is erased for good.")))) return;
    await remove(path);
    location.hash = "#/";
  };
  const stopped = run.status === "failed" || run.status === "interrupted";
  const labels = [["run", run.run_id], ["session", run.session_id], ["user", run.user_id], ...Object.entries(run.metadata ?? {})];
  return [
    el(
      "div.title",
      el("h1.clip", gist(run.input) || run.member),
      el("span", { role: "status" }, badge(run.status)),
      stopped && !whyNot(info, run.member) && button("Resume", () => post(`${path}/resume`)),
      (isLive(run) || run.status === "paused") && button("Cancel", () => post(`${path}/cancel`)),
      !isLive(run) && button("Delete", erase),
    ),
    el("div.labels", labels.map(([name, value]) => value != null && el("span.chip", el("span.muted", name), " ", gist(value)))),
  ];
}

function outcomeOf(run) {
  if (run.status === "completed") return el("section", { "aria-label": "Answer" }, el("h3", "Answer"), block(filesNamed(run.output)));
  return run.error && el("section", { "aria-label": "Failure" }, failure(run.error));
}
