// The stored evaluations, and choosing two to compare.
import { go, link } from "../lib/address.js";
import { get } from "../lib/api.js";
import { Score } from "../evals/scores.js";
import { ago, cost, count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLoad } from "../lib/loading.js";
import { Page, Problem, Table } from "../ui/parts.js";

const progress = ({ finished, cases, trials }) => (finished < cases * trials ? `${count(finished)} of ${count(cases * trials)}` : count(finished));

const COLUMNS = [
  ["Name", ({ name }) => html`<a href=${link("evaluations", name)}>${name}</a>`, "main"],
  ["Member", ({ member }) => member],
  ["Passed", ({ overall }) => html`<${Score} score=${overall} />`, "whole"],
  ["Cases", ({ cases }) => count(cases), "number"],
  ["Trials", progress, "number"],
  ["Cost", ({ usage }) => cost(usage), "number"],
  ["Started", ({ created }) => ago(created), "number"],
];

function Chooser({ names }) {
  function submit(event) {
    event.preventDefault();
    go(link("comparison", null, Object.fromEntries(new FormData(event.target))));
  }
  const select = (name, label, first) => html`
    <label>${label} <select name=${name}>${[first, ...names.filter((other) => other !== first)].map((value) => html`<option key=${value} value=${value}>${value}</option>`)}</select></label>`;
  return html`<form class="controls" onSubmit=${submit}>${select("before", "Before", names[1])}${select("after", "After", names[0])}<button>Compare</button></form>`;
}

export function EvaluationsPage() {
  const { data, error } = useLoad((signal) => get("v1/evaluations", {}, signal), []);
  const names = data?.evaluations.map(({ name }) => name);
  return html`
    <${Page} title="Evaluations" wide>
      <${Problem} error=${error} />
      ${names?.length === 0 && html`<p class="empty">There are none yet. An evaluation that is given a name is stored, and appears here.</p>`}
      ${names?.length > 1 && html`<${Chooser} names=${names} />`}
      ${names?.length > 0 && html`<${Table} label="Evaluations" columns=${COLUMNS} rows=${data.evaluations} rowKey=${({ name }) => name} />`}
    <//>`;
}
