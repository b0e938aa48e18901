// Trying a run again on today's code, with its tools' results taken from the journal.
import { go } from "../lib/address.js";
import { post } from "../lib/api.js";
import { html } from "../lib/html.js";
import { forkLink, isLive, runPath } from "../lib/runs.js";
import { servedMember, server } from "../lib/server.js";
import { Button, confirm, useAction } from "../ui/actions.js";
import { Problem } from "../ui/parts.js";

export const mayFork = (run) => server.admin && !isLive(run) && Boolean(servedMember(run.member));

/** Keeps the events up to the seq `at`, and runs the rest anew. */
export async function fork(run, at = 0) {
  const body = html`
    <p>A copy runs on today's code, ${at ? "from this step on" : "from the start"}. Its model calls are real, and are paid for.</p>
    <p>No tool runs. Each call gets the result that it had in this run, and a new call waits for you to give one.</p>`;
  if (await confirm({ title: "Fork this run?", body, yes: "Fork it", no: "Go back", style: "primary" })) go(forkLink(await post(runPath(run, "/fork"), { at })));
}

export function ForkFromHere({ run, node }) {
  const action = useAction();
  return html`
    <div><${Button} off=${Boolean(action.busy)} onPress=${() => action.run(() => fork(run, node.id - 1))}>Fork from here<//></div>
    <${Problem} error=${action.error} />`;
}
