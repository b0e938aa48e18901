// One run: its summary, what it is waiting for, how it ended, and its steps.
import { link } from "../lib/address.js";
import { readDraft } from "../lib/drafts.js";
import { gist } from "../lib/format.js";
import { html, useRef } from "../lib/html.js";
import { useLoad, useTicks } from "../lib/loading.js";
import { findRun, isLive, isOwn } from "../lib/runs.js";
import { now as serverTime } from "../lib/server.js";
import { sendToRun } from "../lib/turns.js";
import { RequestList } from "../requests/list.js";
import { Costs } from "../run/costs.js";
import { Detail } from "../run/detail.js";
import { Feedback } from "../run/feedback.js";
import { useTrace } from "../run/following.js";
import { Header } from "../run/header.js";
import { Outcome } from "../run/outcome.js";
import { shownAs } from "../run/outline.js";
import { Steps } from "../run/steps.js";
import { Team } from "../run/team.js";
import { Composer } from "../ui/composer.js";
import { Page, Problem, Tabs, useTitle } from "../ui/parts.js";

const VIEWS = { steps: "Steps", team: "Team", cost: "Cost" };

export function RunPage({ id, params }) {
  const { data: run, error } = useLoad((signal) => findRun({ run_id: id, user_id: params.user }, signal), [id]);
  if (run) return html`<${Run} key=${run.run_id} run=${run} params=${params} offline=${error} />`;
  if (run === undefined) return error && html`<${Page} title="The run cannot be shown"><${Problem} error=${error} /><//>`;
  return html`
    <${Page} title="No run to show" lead=${`There is no run with the id ${id}. It may have been deleted, or belong to someone else.`}>
      <p><a href=${link("runs")}>See all runs</a></p>
    <//>`;
}

/** A message for a run as it works. When the run stops, the box stays if it has text or the focus. */
function MessageBox({ run }) {
  const element = useRef();
  const draft = ["message", run.run_id];
  if (!isLive(run) && !readDraft(draft) && !element.current?.contains(document.activeElement)) return null;
  return html`
    <div ref=${element}>
      <${Composer} draft=${draft} placeholder="Send a message to the run as it works…" send=${async (text) => void (await sendToRun(run, text))}
        obstacle=${!isLive(run) && "The run has stopped, so it takes no messages."} />
    </div>`;
}

function Run({ run, params, offline }) {
  const { trace, complete, error } = useTrace(run);
  const live = isLive(run);
  const waiting = run.status === "paused";
  useTitle(gist(run.input).slice(0, 60) || run.member);
  useTicks(live ? 200 : waiting ? 1000 : null);

  const now = live || waiting ? Math.max(trace.lastTime, serverTime()) : trace.lastTime;
  const chosen = trace.nodes.get(Number(params.step));
  const selected = chosen ? shownAs(chosen) : trace.root;
  const view = Object.hasOwn(VIEWS, params.view) ? params.view : "steps";
  const tabs = html`<${Tabs} label="Views of the run" param="view" choices=${VIEWS} chosen=${view} />`;
  return html`
    <div class="run">
      <${Header} run=${run} trace=${trace} now=${now} />
      <${Problem} error=${offline ?? error} />
      <div class="split">
        <div class="work">
          <${RequestList} runs=${[run]} />
          <div class="outcome" tabindex="-1">${complete && html`<${Outcome} run=${run} trace=${trace} />${!waiting && html`<${Feedback} run=${run} />`}`}</div>
          ${!trace.root
            ? html`<p class="pane muted">${run.status === "queued" ? "The run is waiting for its turn." : complete ? "The run has no steps." : "Loading…"}</p>`
            : view === "steps"
              ? html`<${Steps} trace=${trace} now=${now} live=${live} selected=${selected} find=${params.find} tabs=${tabs} />`
              : html`<div class="toolbar">${tabs}</div><${view === "team" ? Team : Costs} trace=${trace} now=${now} />`}
          ${isOwn(run) && html`<${MessageBox} key="box" run=${run} />`}
        </div>
        ${selected && html`<${Detail} key=${selected.id} run=${run} trace=${trace} node=${selected} number=${params.attempt} now=${now} open=${Boolean(chosen)} />`}
      </div>
    </div>`;
}
