// Everything about the selected step.
import { linkWith } from "../lib/address.js";
import { cost, count, duration, moment, trail } from "../lib/format.js";
import { html, useMemo } from "../lib/html.js";
import { server } from "../lib/server.js";
import { Icon } from "../ui/icons.js";
import { Badge, Facts, Section, statusWord } from "../ui/parts.js";
import { Arguments, Block, Files } from "../ui/values.js";
import { usageOf } from "./costs.js";
import { Failure } from "./failure.js";
import { ForkFromHere, mayFork } from "./fork.js";
import { Prompt } from "./prompt.js";
import { FailedTries, Reply } from "./reply.js";
import { NodeIcon } from "./row.js";

const UNKNOWN = "This call began and was cut off. It may or may not have taken effect.";
const HOOKS = {
  before_model: "A before_model hook gave this reply. The model was not called.",
  after_model: "An after_model hook replaced the model's reply with this one.",
};

function measures(node, attempt, usage, now) {
  return [
    ["Started", moment(node.attempts[0].start)],
    node.status && [node.type === "request" ? "Waited" : "Time", duration(node.elapsed(now))],
    node.provider && ["Provider", node.provider],
    node.request?.approvers.length > 0 && ["Approvers", node.request.approvers.join(", ")],
    node.request?.until && [node.request.kind === "timer" ? "Until" : "Expires", moment(node.request.until)],
    attempt.answer?.by && ["Answered by", attempt.answer.by],
    usage.total_tokens > 0 && ["Tokens", `${count(usage.input_tokens)} in · ${count(usage.output_tokens)} out`],
    usage.cached_tokens > 0 && ["Cached", count(usage.cached_tokens)],
    usage.reasoning_tokens > 0 && ["Reasoning", count(usage.reasoning_tokens)],
    usage.total_tokens > 0 && ["Cost", cost(usage)],
  ];
}

const Attempts = ({ node, shown, now }) => html`
  <${Section} title="Attempts">
    <ol class="attempts">
      ${node.attempts.map((attempt, index) => html`
        <li><a href=${linkWith({ step: node.id, attempt: index + 1 })} aria-current=${attempt === shown} data-status=${attempt.status}>
          <span><i class="dot" /> Attempt ${index + 1}: ${statusWord(attempt.status)}</span>
          <span class="muted">${duration(Math.max(0, (attempt.end ?? now) - attempt.start))}</span>
          ${attempt.error && html`<small>${attempt.error.message}</small>`}
        </a></li>`)}
    </ol>
  <//>`;

const Value = ({ title, value }) => value != null && value !== "" && html`<${Section} title=${title}><${Block} value=${value} /><//>`;

const Values = ({ title, values }) => values && html`<${Section} title=${title}><div class="block"><${Arguments} values=${values} /></div><//>`;

/** `number` chooses an attempt, and the last is the default. On a narrow screen it covers the tree while `open`. */
export function Detail({ run, trace, node, number, now, open }) {
  const attempt = node.attempts[number - 1] ?? node.last;
  const usage = useMemo(() => usageOf(node.walk()), [node, trace.version]);
  const origin = attempt.error && trace.originOf(attempt.error);
  return html`
    <aside class="detail" aria-label="Step details" tabindex="0" data-open=${open}>
      <header data-type=${node.type}>
        <${NodeIcon} node=${node} /><h2 class="clip">${node.name}</h2>
        ${attempt.status && html`<${Badge} status=${attempt.status} />`}
        <a class="button close" href=${linkWith({ step: null, attempt: null })} aria-label="Close the details"><${Icon} name="close" /></a>
      </header>
      <p class="muted path">${trail(node.path)}</p>
      <${Facts} pairs=${measures(node, attempt, usage, now)} />
      ${node.type === "model" && mayFork(run) && html`<${ForkFromHere} run=${run} node=${node} />`}
      ${attempt.status === "unknown" && html`<p class="notice">${UNKNOWN}</p>`}
      ${node.attempts.length > 1 && html`<${Attempts} node=${node} shown=${attempt} now=${now} />`}
      ${attempt.error && html`
        <${Section} title="Failure">
          <${Failure} error=${attempt.error} href=${origin && origin !== node && linkWith({ step: origin.id, attempt: null })} />
        <//>`}
      <${Value} title="Input" value=${node.input} />
      <${Value} title="Output" value=${attempt.output} />
      <${Value} title="Question" value=${node.request?.question} />
      ${node.request?.kind !== "question" && html`<${Values} title=${node.changed ? "Arguments, as the approver changed them" : "Arguments"} values=${node.arguments} />`}
      <${Values} title="Approved with these instead" values=${attempt.answer?.arguments} />
      <${Value} title="Result" value=${attempt.result} />
      <${Value} title=${node.request?.kind === "signal" ? "Value" : "Answer"} value=${attempt.answer?.value} />
      <${Value} title="Content" value=${node.value} />
      ${attempt.files?.length > 0 && html`<${Section} title="Files"><${Files} files=${attempt.files} /><//>`}
      ${node.type === "model" && html`
        <${FailedTries} tries=${attempt.failedTries} />
        ${attempt.replacedBy && html`<p class="notice">${HOOKS[attempt.replacedBy]}</p>`}
        ${!attempt.error && html`<${Reply} reply=${attempt} title="Reply" />`}
        ${server.hidden.length === 0 && html`<${Prompt} key=${attempt.seq} run=${run} attempt=${attempt} />`}`}
    </aside>`;
}
