// The top of a run's page: what was asked, how it stands, and what it has used.
import { cost, count, duration, gist } from "../lib/format.js";
import { html, useMemo } from "../lib/html.js";
import { isLive } from "../lib/runs.js";
import { useAction } from "../ui/actions.js";
import { Badge, Facts, Problem } from "../ui/parts.js";
import { Commands } from "./commands.js";
import { usageOf } from "./costs.js";

function Labels({ run }) {
  const own = { run: run.run_id, session: run.session_id, user: run.user_id, tenant: run.tenant };
  const labels = [...Object.entries(own), ...Object.entries(run.metadata ?? {})].filter(([, value]) => value != null);
  return html`<div class="labels">${labels.map(([name, value]) => html`<span class="chip"><span class="muted">${name}</span> <bdi>${gist(value)}</bdi></span>`)}</div>`;
}

export function Header({ run, trace, now }) {
  const action = useAction();
  const counted = useMemo(() => usageOf(trace.nodes.values()), [trace.version]);
  // The record is written only when the run stops, and gives no cost if any call had no price.
  const usage = isLive(run) || run.usage.cost === null ? counted : run.usage;
  const figures = [
    ["Time", trace.root ? duration(trace.root.elapsed(now)) : "–"],
    ["Model calls", count(usage.model_calls)],
    ["Tokens", count(usage.total_tokens)],
    ["Cost", cost(usage)],
  ];
  return html`
    <header class="summary">
      <div class="title">
        <h1 class="clip">${gist(run.input) || run.member}</h1>
        <span role="status"><${Badge} status=${run.status} /></span>
      </div>
      <${Commands} run=${run} trace=${trace} action=${action} />
      <${Labels} run=${run} />
      <${Facts} style="stats" pairs=${figures} />
      <${Problem} error=${action.error} />
    </header>`;
}
