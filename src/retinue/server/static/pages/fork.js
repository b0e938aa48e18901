// A fork beside its original, with the steps that differ marked.
import { cost, count, duration, gist } from "../lib/format.js";
import { html, useMemo } from "../lib/html.js";
import { useLoad } from "../lib/loading.js";
import { findRun, runLink } from "../lib/runs.js";
import { RequestList } from "../requests/list.js";
import { usageOf } from "../run/costs.js";
import { useTrace } from "../run/following.js";
import { Outcome } from "../run/outcome.js";
import { rowsOf } from "../run/outline.js";
import { Label } from "../run/row.js";
import { Badge, Facts, Page, Problem } from "../ui/parts.js";

const MOST_ROWS = 300;

/** What a step did, less its times and ids, which always differ. */
function signature({ type, path, name, arguments: values, value, input, last }) {
  const calls = last.toolCalls?.map((call) => [call.name, call.arguments]);
  return JSON.stringify([type, path, name, values, value, input, last.status, last.text, calls, last.result, last.output]);
}

/** The rows of `trace`, each marked if `other` has no step like it that is not already spoken for. */
function compared(trace, other) {
  const unmatched = Map.groupBy(other.nodes.values(), signature);
  const rows = rowsOf(trace.root, new Set()).map((row) => ({ ...row, differs: !unmatched.get(signature(row.node))?.pop() }));
  return rows.length > MOST_ROWS ? rows.filter((row) => row.differs).slice(0, MOST_ROWS) : rows;
}

function Side({ title, run, following: { trace, complete, error }, other }) {
  const rows = useMemo(() => compared(trace, other), [trace.version, other.version]);
  const usage = usageOf(trace.nodes.values());
  const time = trace.root ? duration(trace.root.elapsed(trace.lastTime)) : "–";
  return html`
    <section class="side" aria-label=${title}>
      <div class="controls"><h2>${title}</h2><${Badge} status=${run.status} /><span class="grow" /><a class="button" href=${runLink(run)}>Open the run</a></div>
      <${Facts} style="stats" pairs=${[["Time", time], ["Model calls", count(usage.model_calls)], ["Tokens", count(usage.total_tokens)], ["Cost", cost(usage)]]} />
      <div class="stack">${complete && html`<${Outcome} run=${run} trace=${trace} brief />`}<${Problem} error=${error} /></div>
      <div>
        ${trace.nodes.size > MOST_ROWS && html`<p class="muted">The run is long, so at most ${MOST_ROWS} steps are listed.</p>`}
        ${rows.map(({ node, depth, differs }) => html`
          <a key=${node.id} class="line" href=${runLink(run, { step: node.id })} data-type=${node.type} data-status=${node.status} data-differs=${differs}>
            <span class="mark" role=${differs ? "img" : null} aria-label=${differs ? "differs" : null}>${differs && "≠"}</span><${Label} node=${node} depth=${depth} />
          </a>`)}
      </div>
    </section>`;
}

function Pair({ original, fork }) {
  const [before, after] = [useTrace(original), useTrace(fork)];
  return html`
    <${RequestList} runs=${[fork]} />
    <div class="sides">
      <${Side} title="Original" run=${original} following=${before} other=${after.trace} />
      <${Side} title="Fork" run=${fork} following=${after} other=${before.trace} />
    </div>`;
}

export function ForkPage({ id, params: { user } }) {
  const { data, error } = useLoad(async (signal) => {
    const fork = await findRun({ run_id: id, user_id: user }, signal);
    return { fork, original: fork?.forked_from && (await findRun({ ...fork, run_id: fork.forked_from }, signal)) };
  }, []);
  return html`
    <${Page} title="A fork and its original" lead=${gist(data?.fork?.input)} wide>
      <${Problem} error=${error} />
      ${data && !data.fork && html`<p class="empty">There is no run with the id ${id}.</p>`}
      ${data?.fork && !data.original && html`<p class="empty"><a href=${runLink(data.fork)}>This run</a> is not a fork, or its original has been deleted.</p>`}
      ${data?.original && html`<${Pair} ...${data} />`}
    <//>`;
}
