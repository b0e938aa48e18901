// One request that a run is waiting on.
import { exact } from "../lib/characters.js";
import { saveDraft, useDraft } from "../lib/drafts.js";
import { ago, duration, gist, moment, trail } from "../lib/format.js";
import { html, useEffect, useState } from "../lib/html.js";
import { nextChange, useTask, useTicks } from "../lib/loading.js";
import { findRun, isLive, runKey, runLink } from "../lib/runs.js";
import { now, server, whyNotServed } from "../lib/server.js";
import { useAction } from "../ui/actions.js";
import { Icon } from "../ui/icons.js";
import { Badge, Problem } from "../ui/parts.js";
import { Arguments } from "../ui/values.js";
import { isPending, sendAnswer } from "./answers.js";
import { FORMS } from "./forms.js";

const TITLES = { approval: "Approve", in_doubt: "Outcome unknown for", question: "Question", timer: "Sleeping", signal: "Waiting for the signal" };
const ICONS = { in_doubt: "alert", timer: "clock", signal: "clock" };
const AT_THE_END = { approval: "If nobody answers, it is denied", timer: "It wakes" };
const UNRECORDED = "The original run has no result for this call, and a fork runs no tools. Give the result that it should have.";
const IN_DOUBT = `This call began, but was cut off before its result was stored. It may or may not have taken effect.
  Check the system that it acts on. If it did, give its result. If you cannot tell, leave it unknown, and the run goes
  on knowing that. Run it again only if it did not.`.replace(/\s+/g, " ");

/** Why this person cannot answer here, or null if they can. */
function obstacleTo(run, { kind, approvers, may_answer }) {
  if (kind === "signal") return server.admin || server.roles.includes("signals") ? null : "The run goes on by itself when the signal comes.";
  if (may_answer) return whyNotServed(run.member);
  return approvers.length ? `This waits for someone with the role ${approvers.join(" or ")}, other than the run's own user.` : "Only the run's own user can answer this.";
}

const deadline = ({ kind, until }) =>
  `${AT_THE_END[kind] ?? "It times out"} in ${duration(Math.ceil(until - now()))}, on ${moment(until)}.`;

/**
 * Whether a request that is no longer `listed` has closed. A run lists no requests while it works, so one of several
 * may only be out of sight until the next pause.
 */
function useClosed(run, request, listed) {
  const [closed, setClosed] = useState(false);
  useTask(async (signal) => {
    setClosed(false);
    while (!listed && !signal.aborted) {
      const next = nextChange();
      const latest = await findRun(run, signal).catch(() => run);
      const mayReturn = isPending(latest, request) || (latest && isLive(latest) && run.pending.length > 1);
      if (!mayReturn && !signal.aborted) return setClosed(true);
      await next;
    }
  }, [listed]);
  return closed && !listed;
}

/** Calls `onSettled` with whether the card is done with, and holds no text that would be lost with it. */
export function RequestCard({ run, request, listed, frozen, withOrigin, onSettled }) {
  const draftName = ["answer", runKey(run), request.id];
  const draft = useDraft(draftName);
  const changes = useDraft([...draftName, "arguments"]);
  const [given, setGiven] = useState(null);
  const action = useAction();
  const closed = useClosed(run, request, listed || Boolean(given)) && !action.busy;
  const settled = Boolean(given) || (closed && !draft[0] && !changes[0] && !action.error);
  useEffect(() => void onSettled(settled), [settled]);

  const overdue = request.until !== null && request.until <= now();
  useTicks(request.until === null || overdue ? null : 1000);

  const done = Boolean(given || closed || overdue);
  const locked = done || Boolean(action.busy);
  const off = locked || frozen;
  const answer = (word, makeValue) =>
    off ||
    action.run(async () => {
      await sendAnswer(run, request, makeValue());
      saveDraft(draftName, null);
      saveDraft([...draftName, "arguments"], null);
      setGiven(word);
    });

  const Form = FORMS[request.kind];
  const obstacle = obstacleTo(run, request);
  const tool = request.kind !== "question" && request.tool && exact(request.tool);
  const subject = tool || request.name;
  const ending = overdue ? (request.kind === "timer" ? "due" : "expired") : closed && "no longer open";
  const state = given ?? (action.busy ? "sending" : ending);
  return html`
    <article class="request" aria-label=${[TITLES[request.kind], subject].filter(Boolean).join(" ")} data-kind=${request.kind} data-done=${done}>
      <header>
        <${Icon} name=${ICONS[request.kind] ?? "request"} />
        <strong>${TITLES[request.kind]} ${subject && html`<code>${subject}</code>`}</strong>
        <span class="state" role="status">${state && html`<${Badge} status=${state} />`}</span>
      </header>
      <p class="origin muted">
        <span>${trail(request.path)}</span>
        ${request.approvers.length > 0 && html`<span>needs ${request.approvers.join(" or ")}</span>`}
        ${withOrigin && run.user_id && html`<span>for ${run.user_id}</span>`}
        ${withOrigin && html`<span>${ago(run.updated)}</span><a class="clip" href=${runLink(run)}>${gist(run.input) || run.run_id}</a>`}
      </p>
      ${request.kind === "question" && html`<p class="as-typed question" dir="auto">${request.question}</p>`}
      ${request.kind === "in_doubt" && html`<p>${request.question ? UNRECORDED : IN_DOUBT}</p>`}
      ${tool && html`<${Arguments} values=${request.arguments} />`}
      ${Form && (obstacle ? html`<p class="muted">${obstacle}</p>` : html`<${Form} ...${{ request, draft, changes, locked, off, answer }} />`)}
      ${request.until !== null && html`<p class="muted deadline clip ${done ? "unseen" : ""}" title=${deadline(request)}>${deadline(request)}</p>`}
      <${Problem} error=${action.error} />
    </article>`;
}
