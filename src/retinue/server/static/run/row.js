// One row of the tree, with its bars on the timeline.
import { exact } from "../lib/characters.js";
import { duration, gist } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Icon } from "../ui/icons.js";
import { statusWord } from "../ui/parts.js";

const PURPOSES = { speaker: "chooses the speaker", summary: "condenses the history", other: "side call" };
const DEEPEST = 12; // beyond this, rows are not indented further

export const NodeIcon = ({ node }) => html`<${Icon} name=${node.type !== "run" ? node.type : node.kind === "agent" ? "agent" : "group"} />`;

export const place = (left, width) => ({ left: `${left}%`, width: `${width}%` });

function summary(node) {
  const { error, text, toolCalls, result, output } = node.last;
  if (error) return gist(error.message);
  if (node.type === "run") return node.kind === "agent" ? gist(node.input ?? output) : node.kind.replace("_", " ");
  if (node.type === "model") return gist(text) || (toolCalls ?? []).map((call) => call.name).join(", ");
  if (node.request?.kind === "question") return gist(node.request.question);
  const values = Object.entries(node.arguments ?? {});
  if (!values.length || node.status === "error") return gist(node.value ?? result ?? node.last.answer?.value);
  // Isolated, or Hebrew or Arabic in one argument would change the order of the next.
  return values.slice(0, 8).map(([name, value], index) => html`${index > 0 && ", "}<bdi>${name}</bdi>: <bdi>${exact(gist(value))}</bdi>`);
}

function remarks(node) {
  const attempts = (node.raised ? node.attempts.length : 1) + (node.last.failedTries?.length ?? 0);
  return [PURPOSES[node.purpose], attempts > 1 && `${attempts} attempts`, node.last.replacedBy && "from a hook", (node.changed || node.last.answer?.arguments) && "arguments changed"].filter(Boolean).join(" · ");
}

export function Label({ node, depth, children }) {
  const flag = node.status !== "completed" && node.status !== "running" && statusWord(node.status);
  const remark = remarks(node);
  return html`
    <div class="label" style=${{ "--depth": Math.min(depth, DEEPEST) }}>
      ${children}
      <${NodeIcon} node=${node} />
      <span class="name">${node.name}</span>
      ${flag && html`<span class="flag">${flag}</span>`}
      ${remark && html`<span class="remark">${remark}</span>`}
      <span class="gist">${summary(node)}</span>
    </div>`;
}

export function Row({ row: { node, depth, folds }, top, scale, now, selected, folded, onSelect, onFold }) {
  const fold = (event) => {
    event.stopPropagation();
    onFold();
  };
  return html`
    <div class="row" role="treeitem" id="step-${node.id}" style=${{ top: `${top}px` }} data-type=${node.type} data-status=${node.status}
      aria-level=${depth + 1} aria-selected=${selected} aria-expanded=${folds ? !folded : null} onClick=${onSelect}>
      <${Label} node=${node} depth=${depth}><span class="toggle" onClick=${fold}><${Icon} name="chevron" /></span><//>
      <span class="time">${node.status && node.type !== "message" && duration(node.elapsed(now))}</span>
      <div class="lane">
        ${node.attempts.map(({ start, end = now, error }) => html`
          <i class=${error ? "bar failed" : "bar"} style=${place(scale.at(start), Math.max(0, scale.at(end) - scale.at(start)))} />`)}
      </div>
    </div>`;
}
