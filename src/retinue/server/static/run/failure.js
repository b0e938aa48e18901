import { trail } from "../lib/format.js";
import { html } from "../lib/html.js";

/** A failure, with its chain of causes and where each was raised. `href` leads to the step in which it began. */
export function Failure({ error, href, brief }) {
  const own = error.detail && !error.message.includes(error.detail) ? [{ type: error.type, detail: error.detail }] : [];
  const causes = brief ? [] : error.causes?.length ? error.causes : own;
  return html`
    <div class="failure">
      <header><strong>${trail(error.path)}</strong>${href && html`<a href=${href}>Go to the step</a>`}</header>
      <p class="as-typed">${error.message}</p>
      ${causes.length > 0 && html`
        <ol class="causes code" aria-label="Causes">
          ${causes.map(({ type, detail, frames = [] }, index) => html`
            <li>
              <span class="as-typed">${index > 0 && "caused by "}<b>${type}</b>${detail && `: ${detail}`}</span>
              ${frames.toReversed().map((frame) => html`<span class="muted">at ${frame}</span>`)}
            </li>`)}
        </ol>`}
    </div>`;
}
