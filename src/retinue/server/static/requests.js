// Cards for the requests that wait on a person, and the inbox of them.
import { changed, get, poll, post, runLink, runPath } from "./api.js";
import { action, el, fill, icon, refill } from "./dom.js";
import { ago, gist, pretty, trail } from "./format.js";

const INBOX_SIZE = 200;
const TITLES = { approval: "Approve", in_doubt: "Outcome unknown for", question: "Question" };

/** Why this server cannot start or resume a run of `member`, or null if it can. */
export function whyNot(info, member) {
  if (!info.member) return "retinue ui has the journal but not the code. To start or resume runs, use retinue serve TARGET.";
  if (member && member !== info.member.name) return `This server runs ${info.member.name}, so it cannot resume ${member}.`;
  return null;
}

function controls(request, answer) {
  const field = (label) => el("input", { "aria-label": label, placeholder: label });
  const button = (style, label, value) => el(style, { type: "button", onclick: action(() => answer(value())) }, label);
  if (request.kind === "question") {
    const reply = field("Your answer");
    reply.required = true;
    return el("form.controls", { onsubmit: action(() => answer(reply.value)) }, reply, el("button.primary", "Answer"));
  }
  if (request.kind === "approval") {
    const reason = field("Reason, if you deny");
    const deny = button("button", "Deny", () => (reason.value ? { deny: reason.value } : false));
    return el("div.controls", reason, deny, button("button.primary", "Approve", () => true));
  }
  const result = field("The result that it had");
  result.required = true;
  return el(
    "form.controls",
    { onsubmit: action(() => answer({ outcome: result.value })) },
    result,
    el("button", "Use this result"),
    button("button", "Leave unknown", () => false),
    button("button.primary", "Run again", () => true),
  );
}

function card(info, run, request, linked) {
  const answer = async (value) => {
    await post(`${runPath(run.run_id)}/resume`, { answers: { [request.id]: value } });
    document.getElementById("main").focus();
    changed();
  };
  const obstacle = whyNot(info, run.member);
  const values = Object.entries(request.arguments ?? {});
  return el(
    "article.request",
    { "aria-label": `${TITLES[request.kind]} ${request.tool ?? ""}` },
    el(
      "header",
      icon("request"),
      el("strong", TITLES[request.kind], " ", request.kind !== "question" && el("code", request.tool)),
      el("span.muted.clip", trail(request.path)),
      linked && el("a.clip.origin", { href: runLink(run.run_id) }, `${gist(run.input)} · ${ago(run.updated)}`),
    ),
    request.question
      ? el("p.question", request.question)
      : el("dl.arguments", values.map(([name, value]) => el("div", el("dt", name), el("dd", pretty(value))))),
    obstacle ? el("p.muted", obstacle) : controls(request, answer),
  );
}

/** Keeps `container` showing the runs' requests. A card that stays is not rebuilt, so nothing typed in it is lost. */
export function showRequests(container, info, runs, linked = false) {
  const old = new Map([...container.children].map((element) => [element.dataset.key, element]));
  for (const run of runs) {
    for (const request of run.pending) {
      const key = JSON.stringify([run.run_id, request]);
      if (!old.delete(key)) container.appendChild(card(info, run, request, linked)).dataset.key = key;
    }
  }
  old.forEach((element) => element.remove());
}

export const pausedRuns = (signal) => get(`v1/runs?status=paused&limit=${INBOX_SIZE}`, signal);

export function inboxView(main, info, signal) {
  const cards = el("div.stack");
  const note = el("p.muted");
  fill(main, el("div.page", el("h1", "Inbox"), note, cards));
  const refresh = async () => {
    const { runs, next } = await pausedRuns(signal);
    showRequests(cards, info, runs, true);
    const text = next ? `The requests of the newest ${INBOX_SIZE} paused runs.` : "These runs are waiting for a person.";
    say(runs.length ? text : "Nothing is waiting for you.");
  };
  const say = (text) => refill(note, text, () => text);
  poll(refresh, (error) => say(error.message), signal);
}
