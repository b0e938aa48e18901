// What one attempt at a model call was sent.
import { get } from "../lib/api.js";
import { count, counted } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useLoad } from "../lib/loading.js";
import { runPath } from "../lib/runs.js";
import { Problem, Section } from "../ui/parts.js";
import { Block, Files } from "../ui/values.js";
import { Reply, ToolCall } from "./reply.js";
import { replyOf } from "./trace.js";

const RECENT_MESSAGES = 30;
const SETTLE_MS = 80; // spares the server a request for each row that an arrow key passes over
const UNUSED = { stop: "The model's own reply", length: "The reply, which was cut off", refusal: "The refusal" };

function Message({ message: { role, tool, author, note, is_error, text, tool_calls, files } }) {
  return html`
    <div class="message" data-role=${role}>
      <span class="who">${[note ? "note" : role, tool || author, is_error && "error"].filter(Boolean).join(" · ")}</span>
      ${text && html`<${Block} value=${text} />`}
      ${tool_calls?.map((call) => html`<${ToolCall} call=${call} />`)}
      <${Files} files=${files} />
    </div>`;
}

const Offer = ({ tool }) => html`
  <details>
    <summary><code>${tool.name}</code> <span class="muted">${tool.description}</span></summary>
    <${Block} value=${tool.parameters} />
  </details>`;

function Erased({ erased: { count: number } }) {
  const what = number === null ? "Messages that were sent here may be missing" : `${counted(number, "message")} that the model was sent here cannot be shown`;
  return html`<p class="notice">${what}, as an earlier turn of this conversation was deleted.</p>`;
}

function Sent({ sent: { instructions, messages, erased } }) {
  const [whole, setWhole] = useState(false);
  const from = whole ? 0 : Math.max(0, messages.length - RECENT_MESSAGES);
  const shown = messages.slice(from).map((message, index) => html`<${Message} key=${from + index} message=${message} />`);
  if (erased) shown.splice(Math.max(0, erased.position - from), 0, html`<${Erased} key="erased" erased=${erased} />`);
  return html`
    ${instructions && html`<${Message} message=${{ role: "instructions", text: instructions }} />`}
    ${from > 0 && html`<button onClick=${() => setWhole(true)}>Show ${count(from)} earlier</button>`}
    ${shown}`;
}

const Tools = ({ sent: { tools, tool_choice } }) => html`
  ${tools === null && html`<p class="muted">This run is from a version that did not store them.</p>`}
  ${tools?.length === 0 && html`<p class="muted">None.</p>`}
  ${tool_choice && tool_choice !== "auto" && html`<p>Tool choice: <code>${tool_choice}</code></p>`}
  ${tools?.map((tool) => html`<${Offer} key=${tool.name} tool=${tool} />`)}`;

/** The call's `attempt` is loaded again when it ends, as only then can it have a reply that was not used. */
export function Prompt({ run, attempt }) {
  const load = async (signal) => {
    await new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
    return get(runPath(run, `/requests/${attempt.seq}`), {}, signal);
  };
  const { data: sent, error } = useLoad(load, [attempt.status], { once: true });
  const unused = sent?.unused_reply;
  const title = attempt.replacedBy === "before_model" ? "The request, which a hook answered" : "Sent to the model";
  return html`
    ${unused && html`<${Reply} reply=${replyOf(unused)} title=${UNUSED[unused.finish_reason]} />`}
    <${Section} title=${title}>
      ${sent ? html`<${Sent} sent=${sent} />` : error ? html`<${Problem} error=${error} />` : html`<p class="muted">Loading…</p>`}
    <//>
    ${sent && html`<${Section} title="Tools offered"><${Tools} sent=${sent} /><//>`}
    ${sent?.output_schema && html`<${Section} title="Output schema"><${Block} value=${sent.output_schema} /><//>`}`;
}
