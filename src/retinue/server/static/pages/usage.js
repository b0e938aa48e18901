// Where the money went: by day, and by model, tenant, member or user.
import { get } from "../lib/api.js";
import { cost, count, dollars } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLoad } from "../lib/loading.js";
import { now, server } from "../lib/server.js";
import { Columns, Swatch } from "../ui/chart.js";
import { Facts, Page, Problem, Table, Tabs } from "../ui/parts.js";

const DAY = 86400;
const PERIODS = { 7: "7 days", 30: "30 days", 90: "90 days" };
const MEASURES = { cost: "Cost", tokens: "Tokens" };

const isoDay = (time) => new Date(time * 1000).toISOString().slice(0, 10);
const dayLabel = (day) => new Date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const choice = (choices, value, otherwise) => (Object.hasOwn(choices, value) ? value : otherwise);
const seesAllTenants = () => !server.user_id && !server.tenant;

async function load(length, by, signal) {
  const since = (Math.floor(now() / DAY) - length + 1) * DAY;
  const [daily, groups] = await Promise.all([["day", by], by].map((keys) => get("v1/usage", { since, by: keys, all_tenants: seesAllTenants() }, signal)));
  return { by, days: Array.from({ length }, (_, index) => isoDay(since + index * DAY)), daily: daily.rows, groups: groups.rows, total: groups.total };
}

function Report({ by, days, daily, groups, total, measure, heading }) {
  const amount = ({ usage }) => (measure === "cost" ? usage.known_cost : usage.total_tokens);
  const ranked = groups.toSorted((a, b) => amount(b) - amount(a));
  const byDay = Map.groupBy(daily, (row) => row.day);
  const columns = days.map((day) => {
    const amounts = new Map(byDay.get(day)?.map((row) => [row[by], amount(row)]));
    return { label: dayLabel(day), parts: ranked.map((group) => amounts.get(group[by]) ?? 0) };
  });
  const table = [
    [heading, (row) => html`<${Swatch} series=${ranked.indexOf(row)} />${row[by] ?? `no ${by}`}`, "main"],
    ["Share", (row) => html`<i class="share long" style=${{ "--share": amount(row) / (amount(ranked[0]) || 1) }} />`, "wide-only"],
    ["Model calls", ({ usage }) => count(usage.model_calls), "number"],
    ["Tokens in", ({ usage }) => count(usage.input_tokens), "number"],
    ["Tokens out", ({ usage }) => count(usage.output_tokens), "number"],
    ["Cost", ({ usage }) => cost(usage), "number"],
  ];
  if (!groups.length) return html`<p class="empty">No model was called in this time.</p>`;
  return html`
    <${Facts} style="stats" pairs=${[["Cost", cost(total)], ["Tokens", count(total.total_tokens)], ["Model calls", count(total.model_calls)]]} />
    <${Columns} title="${MEASURES[measure]} by day" columns=${columns} format=${measure === "cost" ? dollars : count} />
    <${Table} label="Usage by ${by}" columns=${table} rows=${ranked} rowKey=${(row) => row[by] ?? ""} />`;
}

export function UsagePage({ params }) {
  const groupings = { model: "Model", ...(seesAllTenants() && { tenant: "Tenant" }), member: "Member", ...(server.admin && { user: "User" }) };
  const [days, by, measure] = [choice(PERIODS, params.days, "30"), choice(groupings, params.by, "model"), choice(MEASURES, params.measure, "cost")];
  const { data, error } = useLoad((signal) => load(Number(days), by, signal), [days, by], { once: true });
  return html`
    <${Page} title="Usage" lead="Every model call, at the price that it had then. Days are in UTC, and deleted runs still count." wide>
      <div class="controls">
        <${Tabs} label="Grouping" param="by" choices=${groupings} chosen=${by} />
        <${Tabs} label="Measure" param="measure" choices=${MEASURES} chosen=${measure} />
        <${Tabs} label="Period" param="days" choices=${PERIODS} chosen=${days} />
      </div>
      <${Problem} error=${error} />
      ${data && html`<${Report} ...${data} measure=${measure} heading=${groupings[data.by]} />`}
    <//>`;
}
