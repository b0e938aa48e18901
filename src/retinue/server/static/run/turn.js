// A run as one turn of a conversation.
import { ago, cost, duration, trail } from "../lib/format.js";
import { html, useMemo } from "../lib/html.js";
import { isLive, runLink } from "../lib/runs.js";
import { Markdown } from "../ui/markdown.js";
import { Badge, Problem } from "../ui/parts.js";
import { Content } from "../ui/values.js";
import { usageOf } from "./costs.js";
import { Feedback } from "./feedback.js";
import { useTrace } from "./following.js";
import { Outcome } from "./outcome.js";

const FromUser = ({ value, unread }) =>
  html`<div class="bubble"><${Content} value=${value} plain />${unread && html`<small class="muted">No agent has read this.</small>`}</div>`;
const FromMember = ({ author, text }) => html`<div class="said"><span class="who">${author}</span><${Markdown} text=${text} /></div>`;

/** What passed between the turn's input and its output. */
function exchanges(trace, run) {
  const nodes = [...trace.nodes.values()];
  const lastSaid = nodes.findLast((node) => node.message?.role === "assistant" && node.parent === trace.root);
  return nodes.flatMap((node) => {
    const { request, message, id } = node;
    if (node.type === "handoff" && node.parent === trace.root) return html`<p key=${id} class="aside">${node.source} handed over to ${node.target}</p>`;
    if (request?.kind === "approval" && node.last.answer) return html`<p key=${id} class="aside"><code>${request.tool}</code>: ${node.status}</p>`;
    if (request?.kind === "question" && node.status === "answered") {
      return [html`<${FromMember} key=${id} author=${node.path.at(-1)} text=${request.question} />`, html`<${FromUser} key=${-id} value=${node.last.answer.value} />`];
    }
    if (node.type !== "message") return [];
    if (message.role === "user") return node.repeats ? [] : html`<${FromUser} key=${id} value=${node.value} unread=${node.status === "unread"} />`;
    if (node.parent !== trace.root || trace.root.kind !== "group_chat") return [];
    if (node === lastSaid && message.text === run.output) return html`<span key=${id} class="who">${message.author}</span>`; // its text is the answer
    return html`<${FromMember} key=${id} author=${message.author} text=${message.text} />`;
  });
}

function Progress({ trace }) {
  const node = [...trace.nodes.values()].findLast(({ status }) => status === "running");
  if (node?.type === "model" && node.last.text) return html`<${FromMember} author=${trail(node.path)} text=${node.last.text} />`;
  return node && html`<p class="aside">${trail(node.path)} ${node.type === "tool" || node.type === "step" ? `is running ${node.name}…` : "is working…"}</p>`;
}

export function Turn({ run, queuedBehind }) {
  const { trace, complete, error } = useTrace(run, { later: queuedBehind });
  const said = useMemo(() => exchanges(trace, run), [trace.version, run.status]);
  const usage = useMemo(() => usageOf(trace.nodes.values()), [trace.version]);
  return html`
    <section class="turn">
      <${FromUser} value=${run.input} />
      ${said}
      ${complete ? html`<${Outcome} run=${run} trace=${trace} brief />` : html`<${Progress} trace=${trace} />`}
      <${Problem} error=${error} />
      <footer class="muted">
        ${run.status !== "completed" && html`<${Badge} status=${run.status} />`}
        <span>${[run.member, ago(run.created), !isLive(run) && trace.root && duration(trace.root.elapsed(trace.lastTime)), usage.model_calls > 0 && cost(usage)].filter(Boolean).join(" · ")}</span>
        <a href=${runLink(run)}>Open the run</a>
        ${!isLive(run) && run.status !== "paused" && html`<${Feedback} run=${run} />`}
      </footer>
    </section>`;
}
