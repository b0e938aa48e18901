// What one attempt at a model call was sent.
import { get } from "../lib/api.js";
import { count, counted } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useLoad } from "../lib/loading.js";
import { runPath } from "../lib/runs.js";
import { Problem, Section } from "../ui/parts.js";
import { Arguments, Block, Files } from "../ui/values.js";

const RECENT_MESSAGES = 30;
const SETTLE_MS = 80; // spares the server a request for each row that an arrow key passes over

export const ToolCall = ({ call }) => html`
  <div class="block call">
    <code><strong>${call.name}</strong></code>
    ${call.malformed != null ? html`<p class="code">${call.malformed}</p>` : html`<${Arguments} values=${call.arguments} />`}
  </div>`;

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

export function Prompt({ run, seq }) {
  const [whole, setWhole] = useState(false);
  const load = async (signal) => {
    await new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
    return get(runPath(run, `/requests/${seq}`), {}, signal);
  };
  const { data: sent, error } = useLoad(load, [seq], { once: true });
  if (!sent) return html`<${Section} title="Sent to the model">${error ? html`<${Problem} error=${error} />` : html`<p class="muted">Loading…</p>`}<//>`;

  const from = whole ? 0 : Math.max(0, sent.messages.length - RECENT_MESSAGES);
  return html`
    <${Section} title="Sent to the model">
      ${sent.instructions && html`<${Message} message=${{ role: "instructions", text: sent.instructions }} />`}
      ${sent.erased_turns > 0 && html`
        <p class="notice">
          ${`${counted(sent.erased_turns, "earlier turn")} of this conversation ${sent.erased_turns > 1 ? "were" : "was"} deleted, `}
          so what the model was sent from earlier turns cannot be shown. These are this turn's messages.
        </p>`}
      ${from > 0 && html`<button onClick=${() => setWhole(true)}>Show ${count(from)} earlier</button>`}
      ${sent.messages.slice(from).map((message, index) => html`<${Message} key=${from + index} message=${message} />`)}
    <//>
    ${sent.tools?.length > 0 && html`
      <${Section} title="Tools offered">
        ${sent.tool_choice && sent.tool_choice !== "auto" && html`<p>Tool choice: <code>${sent.tool_choice}</code></p>`}
        ${sent.tools.map((tool) => html`<${Offer} tool=${tool} />`)}
      <//>`}
    ${sent.output_schema && html`<${Section} title="Output schema"><${Block} value=${sent.output_schema} /><//>`}`;
}
