// One request that a run is waiting on.
import { exact } from "../lib/characters.js";
import { saveDraft, useDraft } from "../lib/drafts.js";
import { ago, gist, trail } from "../lib/format.js";
import { html, useEffect, useState } from "../lib/html.js";
import { nextChange, useTask } from "../lib/loading.js";
import { findRun, isLive, runKey, runLink } from "../lib/runs.js";
import { whyNotServed } from "../lib/server.js";
import { useAction } from "../ui/actions.js";
import { Icon } from "../ui/icons.js";
import { Badge, Problem } from "../ui/parts.js";
import { Arguments } from "../ui/values.js";
import { isPending, sendAnswer } from "./answers.js";
import { FORMS } from "./forms.js";

const TITLES = { approval: "Approve", in_doubt: "Outcome unknown for", question: "Question" };
const IN_DOUBT = `This call began, but was cut off before its result was stored. It may or may not have taken effect.
  Check the system that it acts on. If it did, give its result. If you cannot tell, leave it unknown, and the run goes
  on knowing that. Run it again only if it did not.`.replace(/\s+/g, " ");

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
  const [given, setGiven] = useState(null);
  const [held, setHeld] = useState(false);
  const action = useAction();
  const closed = useClosed(run, request, listed || Boolean(given)) && !action.busy;
  const settled = Boolean(given) || (closed && !draft[0] && !action.error);
  useEffect(() => void onSettled(settled), [settled]);

  const locked = Boolean(given || closed || action.busy);
  const off = locked || frozen;
  const answer = (word, makeValue) =>
    off ||
    action.run(async () => {
      await sendAnswer(run, request, makeValue(), () => setHeld(true)).finally(() => setHeld(false));
      saveDraft(draftName, null);
      setGiven(word);
    });

  const obstacle = whyNotServed(run.member);
  const tool = request.kind !== "question" && request.tool && exact(request.tool);
  const state = given ?? (closed ? "no longer open" : action.busy && "sending");
  return html`
    <article class="request" aria-label=${[TITLES[request.kind], tool].filter(Boolean).join(" ")} data-done=${Boolean(given || closed)}>
      <header>
        <${Icon} name=${request.kind === "in_doubt" ? "alert" : "request"} />
        <strong>${TITLES[request.kind]} ${tool && html`<code>${tool}</code>`}</strong>
        <span class="state" role="status">${state && html`<${Badge} status=${state} />`}</span>
      </header>
      <p class="origin muted">
        <span>${trail(request.path)}</span>
        ${withOrigin && run.user_id && html`<span>for ${run.user_id}</span>`}
        ${withOrigin && html`<span>${ago(run.updated)}</span><a class="clip" href=${runLink(run)}>${gist(run.input) || run.run_id}</a>`}
      </p>
      ${request.kind === "in_doubt" && html`<p>${IN_DOUBT}</p>`}
      ${request.question ? html`<p class="as-typed question" dir="auto">${request.question}</p>` : html`<${Arguments} values=${request.arguments} />`}
      ${obstacle ? html`<p class="muted">${obstacle}</p>` : html`<${FORMS[request.kind]} ...${{ request, draft, locked, off, answer }} />`}
      ${held && html`<p class="muted">The run is working. Keep this tab open, and your answer is sent when it next pauses.</p>`}
      <${Problem} error=${action.error} />
    </article>`;
}
