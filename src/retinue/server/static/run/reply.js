// A model's reply, as it was given.
import { html } from "../lib/html.js";
import { Section } from "../ui/parts.js";
import { Arguments, Block } from "../ui/values.js";

export const ToolCall = ({ call }) => html`
  <div class="block call">
    <code><strong>${call.name}</strong></code>
    ${call.malformed != null ? html`<p class="code">${call.malformed}</p>` : html`<${Arguments} values=${call.arguments} />`}
  </div>`;

function Citation({ citation: { url, title, quote } }) {
  const name = title || url;
  return html`<p>${/^https?:\/\//i.test(url) ? html`<a href=${url} title=${url} target="_blank" rel="noopener noreferrer">${name}</a>` : name} <span class="muted">${quote}</span></p>`;
}

export const Reply = ({ reply: { reasoning, text, toolCalls = [], citations = [] }, title }) => html`
  ${reasoning && html`<${Section} title="Reasoning"><${Block} value=${reasoning} /><//>`}
  ${(text || toolCalls.length > 0) && html`
    <${Section} title=${title}>${text && html`<${Block} value=${text} />`}${toolCalls.map((call) => html`<${ToolCall} call=${call} />`)}<//>`}
  ${citations.length > 0 && html`<${Section} title="Sources">${citations.map((citation) => html`<${Citation} citation=${citation} />`)}<//>`}`;

/** The errors that were retried, or that led to another model, within one attempt. */
export const FailedTries = ({ tries = [] }) =>
  tries.length > 0 && html`
    <${Section} title="Failed before this reply">
      ${tries.map(({ provider, model, message }) => html`<div class="failure"><strong>${provider}:${model}</strong><p class="as-typed">${message}</p></div>`)}
    <//>`;
