// One evaluation: its scores, and each case with its trials, the worst first.
import { Score, percent, scorersOf } from "../evals/scores.js";
import { go, link, linkWith } from "../lib/address.js";
import { get, remove } from "../lib/api.js";
import { cost, count, counted, gist, moment } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useLoad } from "../lib/loading.js";
import { Button, confirm, useAction } from "../ui/actions.js";
import { Badge, Facts, Page, Problem, Section, Table } from "../ui/parts.js";
import { Block } from "../ui/values.js";

const PAGE = 100;

const SCORE_COLUMNS = [
  ["Scorer", ([name]) => name, "main"],
  ["Score", ([, score]) => html`<${Score} score=${score} />`, "whole"],
  ["Every trial passed", ([, score]) => percent(score.pass_all.at(-1)), "number"],
  ["Scorer errors", ([, score]) => count(score.errors), "number"],
];

function Trial({ trial: { number, run_id, passed, output, error, scores } }) {
  const [status, word] = passed === null ? ["unknown", "not scored"] : passed ? ["completed", "passed"] : ["failed", "failed"];
  const verdicts = Object.entries(scores).map(([name, { value, reason, error }]) => [name, [error ? `the scorer failed: ${error}` : percent(value), reason].filter(Boolean).join(" · ")]);
  return html`
    <article class="card">
      <div class="controls">
        <strong>Trial ${number}</strong><${Badge} status=${status}>${word}<//><span class="grow" />
        ${run_id && html`<a class="button" href=${link("runs", run_id)}>Open the run</a>`}
      </div>
      ${error ? html`<p class="problem as-typed">${error}</p>` : html`<${Block} value=${output} />`}
      <${Facts} pairs=${verdicts} />
    </article>`;
}

function Case({ name, result }) {
  return html`
    <${Page} title="Case ${result.id}">
      <p><a href=${linkWith({ case: null })}>All cases of ${name}</a></p>
      <${Section} title="Input"><${Block} value=${result.input} /><//>
      ${result.expected != null && html`<${Section} title="Expected"><${Block} value=${result.expected} /><//>`}
      <${Section} title="Trials">${result.trials.map((trial) => html`<${Trial} key=${trial.number} trial=${trial} />`)}<//>
    <//>`;
}

const CASE_COLUMNS = [
  ["Input", ({ id, input }) => html`<a href=${linkWith({ case: id })}>${gist(input) || id}</a>`, "main"],
  ["Case", ({ id }) => id],
  ["Passed", ({ trials }) => `${trials.filter((trial) => trial.passed).length} of ${trials.length}`, "number"],
  ["Cost", (result) => cost(result), "number"],
];

export function EvaluationPage({ id: name, params }) {
  const path = `v1/evaluations/${encodeURIComponent(name)}`;
  const { data, error } = useLoad((signal) => get(path, {}, signal), [], { once: true });
  const [shown, setShown] = useState(PAGE);
  const action = useAction();
  if (!data) return html`<${Page} title=${name}><${Problem} error=${error} /><//>`;
  const chosen = data.results.find(({ id }) => id === params.case);
  if (chosen) return html`<${Case} name=${name} result=${chosen} />`;

  async function erase() {
    const body = html`<p>Its scores and the runs of its trials are erased for good.</p>`;
    if (!(await confirm({ title: `Delete ${name}?`, body, yes: "Delete the evaluation", no: "Keep it" }))) return;
    await remove(path);
    go(link("evaluations"), { replace: true });
  }
  const worstFirst = data.results.toSorted((a, b) => (a.score ?? -1) - (b.score ?? -1));
  const left = data.cases * data.trials - data.finished;
  return html`
    <${Page} title=${name} lead="${data.member} · ${moment(data.created)}" wide>
      ${left > 0 && html`<p class="notice">It is not finished: these figures leave out ${counted(left, "trial")}.</p>`}
      <div class="controls">
        <${Facts} style="stats grow" pairs=${[["Passed", percent(data.overall.score)], ["Cases", count(data.cases)], ["Trials of each", count(data.trials)], ["Cost", cost(data.usage)]]} />
        <${Button} onPress=${() => action.run(erase)}>Delete<//>
      </div>
      <${Problem} error=${action.error} />
      <${Section} title="Scores"><${Table} label="Scores" columns=${SCORE_COLUMNS} rows=${scorersOf(data)} rowKey=${([scorer]) => scorer} /><//>
      <${Section} title="Cases, the worst first"><${Table} label="Cases" columns=${CASE_COLUMNS} rows=${worstFirst.slice(0, shown)} rowKey=${({ id }) => id} /><//>
      ${shown < worstFirst.length && html`<button onClick=${() => setShown(shown + PAGE)}>Show more</button>`}
    <//>`;
}
