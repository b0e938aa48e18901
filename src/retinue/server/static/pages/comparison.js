// Two evaluations on the cases that they share: what changed, and whether that could be chance.
import { change, percent, scorersOf } from "../evals/scores.js";
import { link } from "../lib/address.js";
import { get } from "../lib/api.js";
import { cost, counted } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLoad } from "../lib/loading.js";
import { Page, Problem, Section, Table } from "../ui/parts.js";

const SCORE_COLUMNS = [
  ["Scorer", ([name]) => name, "main"],
  ["Before", ([, { before }]) => percent(before), "number"],
  ["After", ([, { after }]) => percent(after), "number"],
  ["Change", ([, { difference }]) => change(difference), "number"],
  ["Could be chance", ([, { could_be_chance }]) => (could_be_chance ? "yes" : "no"), "number"],
];

function Report({ comparison }) {
  const { before, after, overall } = comparison;
  const score = (side) => (row) => html`<a href=${link("evaluations", comparison[side].name, { case: row.id })}>${percent(row[side])}</a>`;
  const columns = [
    ["Case", ({ id }) => id, "main"],
    ["Before", score("before"), "number"],
    ["After", score("after"), "number"],
    ["Change", (row) => change(row.after - row.before), "number"],
  ];
  const leftOut = [[comparison.only_before, `only in ${before.name}`], [comparison.only_after, `only in ${after.name}`], [comparison.edited, "edited in between"]];
  const named = ({ name, usage }) => html`<a href=${link("evaluations", name)}>${name}</a> (${cost(usage)})`;
  return html`
    <p class="muted">From ${named(before)} to ${named(after)}</p>
    <p class="block verdict">${overall.verdict}</p>
    ${leftOut.map(([ids, why]) => ids.length > 0 && html`<p class="notice">${counted(ids.length, "case")} ${why}: ${ids.slice(0, 20).join(", ")}${ids.length > 20 && "…"}</p>`)}
    <${Section} title="Scores"><${Table} label="Scores" columns=${SCORE_COLUMNS} rows=${scorersOf(comparison)} rowKey=${([name]) => name} /><//>
    <${Section} title="Cases that changed">
      ${overall.changed.length ? html`<${Table} label="Cases that changed" columns=${columns} rows=${overall.changed} rowKey=${({ id }) => id} />` : html`<p class="muted">None.</p>`}
    <//>`;
}

export function ComparisonPage({ params: { before, after } }) {
  const { data, error } = useLoad((signal) => get("v1/comparison", { before, after }, signal), [before, after], { once: true });
  return html`<${Page} title="Comparison" wide>${error ? html`<${Problem} error=${error} />` : data && html`<${Report} comparison=${data} />`}<//>`;
}
