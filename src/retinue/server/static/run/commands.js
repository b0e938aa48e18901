// What a person can do to a whole run. Only what the server can do gets a button.
import { go, link } from "../lib/address.js";
import { getFile, post, remove } from "../lib/api.js";
import { reworded } from "../lib/errors.js";
import { gist } from "../lib/format.js";
import { html } from "../lib/html.js";
import { conversationLink, forkLink, isLive, mayManage, runPath } from "../lib/runs.js";
import { servedMember, server } from "../lib/server.js";
import { Button, confirm } from "../ui/actions.js";
import { fork, mayFork } from "./fork.js";

/** The calls that have begun and whose result nobody knows. */
export const callsInDoubt = (trace) => [...trace.nodes.values()].filter((node) => node.hasOwnEffect && ["running", "unknown"].includes(node.status));

export const callNames = (calls) => [...new Set(calls.map((call) => call.name))].join(", ");

const which = (run) => html`<p class="block clip">${gist(run.input) || run.run_id}</p>`;

async function cancel(run, trace) {
  const calls = callsInDoubt(trace);
  const body = html`
    ${which(run)}
    <p>It stops for good, and cannot be resumed. What its tools have done is not undone.</p>
    ${calls.length > 0 && html`<p class="notice">The outcome of <b>${callNames(calls)}</b> is unknown, and will stay so: it may take effect even if you cancel.</p>`}`;
  if (await confirm({ title: "Cancel this run?", body, yes: "Cancel the run", no: "Keep it" })) await post(runPath(run, "/cancel"));
}

async function erase(run) {
  const body = html`${which(run)}<p>Its journal is erased for good${run.session_id && ", and later turns of its conversation no longer see it"}.</p>`;
  if (!(await confirm({ title: "Delete this run?", body, yes: "Delete the run", no: "Keep it" }))) return;
  await remove(runPath(run)).catch(reworded({ busy: "The run is working again. Cancel it before you delete it." }));
  go(link("runs"), { replace: true });
}

/** Downloads it as one line of a file of cases. */
async function saveAsCase(run) {
  const href = URL.createObjectURL(new Blob([await getFile(runPath(run, "/case")), "\n"]));
  Object.assign(document.createElement("a"), { href, download: `${run.run_id}.jsonl` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function Commands({ run, trace, action }) {
  const button = (label, work) => html`<${Button} key=${label} off=${Boolean(action.busy)} onPress=${() => action.run(work)}>${label}<//>`;
  const resumable = ["failed", "interrupted"].includes(run.status) && !run.closed && servedMember(run.member);
  if (!mayManage(run)) return null;
  return html`
    <div class="commands">
      ${run.session_id && html`<a class="button" href=${conversationLink(run)}>Conversation</a>`}
      ${run.forked_from && html`<a class="button" href=${forkLink(run)}>Compare with the original</a>`}
      ${resumable && button("Resume", () => post(runPath(run, "/resume")))}
      ${(isLive(run) || run.status === "paused") && button("Cancel", () => cancel(run, trace))}
      ${mayFork(run) && button("Fork", () => fork(run))}
      ${server.admin && ["completed", "failed"].includes(run.status) && button("Save as a case", () => saveAsCase(run))}
      ${!isLive(run) && button("Delete", () => erase(run))}
    </div>`;
}
