// How a run ended.
import { html } from "../lib/html.js";
import { runLink } from "../lib/runs.js";
import { Content } from "../ui/values.js";
import { callNames, callsInDoubt } from "./commands.js";
import { Failure } from "./failure.js";

export function Outcome({ run, trace, brief }) {
  const stepLink = (node) => node && runLink(run, { step: node.id });
  const inDoubt = run.status === "paused" ? [] : callsInDoubt(trace); // a paused run has a card for each
  return html`
    ${inDoubt.length > 0 && html`
      <p class="notice">
        The outcome of <a href=${stepLink(inDoubt[0])}>${callNames(inDoubt)}</a> is unknown. It was cut off, and may or may not have taken effect.
      </p>`}
    ${run.status === "completed" && html`<section class="answer" aria-label="Answer"><${Content} value=${run.output} /></section>`}
    ${run.error && html`<section aria-label="Failure"><${Failure} error=${run.error} href=${stepLink(trace.originOf(run.error))} brief=${brief} /></section>`}`;
}
