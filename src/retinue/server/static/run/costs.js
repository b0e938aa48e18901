// Where a run's tokens, money and time went.
import { linkWith } from "../lib/address.js";
import { cost, count, duration, trail } from "../lib/format.js";
import { html, useMemo } from "../lib/html.js";
import { Table } from "../ui/parts.js";

const COUNTS = ["model_calls", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "total_tokens"];

/** The sum over every attempt of the nodes, in the shape of the API's usage. */
export function usageOf(nodes) {
  const sum = { ...Object.fromEntries(COUNTS.map((name) => [name, 0])), known_cost: 0, unpriced_calls: 0 };
  for (const node of nodes) {
    for (const { usage } of node.attempts) {
      if (!usage) continue;
      for (const name of COUNTS) sum[name] += usage[name];
      if (usage.cost == null) sum.unpriced_calls++;
      else sum.known_cost += usage.cost;
    }
  }
  return { ...sum, cost: sum.unpriced_calls ? null : sum.known_cost };
}

/** The time in which at least one of the calls was working. */
function busyTime(calls, now) {
  const spans = calls.flatMap((call) => call.attempts).sort((a, b) => a.start - b.start);
  let [total, reached] = [0, 0];
  for (const { start, end = now } of spans) {
    total += Math.max(0, end - Math.max(start, reached));
    reached = Math.max(reached, end);
  }
  return total;
}

export function Costs({ trace, now }) {
  const members = useMemo(() => {
    const groups = Map.groupBy(trace.nodes.values(), (node) => JSON.stringify(node.path));
    return [...groups.values()]
      .map((nodes) => ({ first: nodes[0], calls: nodes.filter((node) => node.type === "model" || node.hasOwnEffect), usage: usageOf(nodes) }))
      .sort((a, b) => b.usage.known_cost - a.usage.known_cost || b.usage.total_tokens - a.usage.total_tokens);
  }, [trace.version]);
  const most = members[0].usage.known_cost;
  const columns = [
    ["Member", ({ first }) => html`<a href=${linkWith({ view: null, step: first.id })} title=${trail(first.path)}>${trail(first.path.slice(1)) || first.name}</a>`, "main"],
    ["Model calls", ({ usage }) => count(usage.model_calls), "number"],
    ["Tokens in", ({ usage }) => count(usage.input_tokens), "number"],
    ["Tokens out", ({ usage }) => count(usage.output_tokens), "number"],
    ["Time", ({ calls }) => duration(busyTime(calls, now)), "number"],
    ["Cost", ({ usage }) => html`${cost(usage)}${most > 0 && html`<i class="share" style=${{ "--share": usage.known_cost / most }} />`}`, "number"],
  ];
  return html`
    <div class="pane">
      <${Table} label="Cost by member" columns=${columns} rows=${members} rowKey=${({ first }) => first.id} />
      <p class="muted">Each row counts the member's own model calls, tool calls and steps, and not those of the members that it called.</p>
    </div>`;
}
