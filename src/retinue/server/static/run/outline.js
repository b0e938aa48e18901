// Which of a trace's nodes get a row, and finding those that matter.
import { filesNamed } from "../lib/format.js";

/** A delegation is shown as the member that it called, unless the call itself has more to say. */
function isOnlyDelegation(node) {
  return Boolean(node.delegate) && !node.raised && !(node.altered && node.status !== "failed");
}

export const shownAs = (node) => (isOnlyDelegation(node) ? node.delegate : node);

/** `{node, depth, above, folds}` for each row. With `matches`, only those nodes and the ones above them. */
export function rowsOf(root, folded, matches) {
  const wanted = matches && new Set();
  for (const match of matches ?? []) for (let node = match; node && !wanted.has(node); node = node.parent) wanted.add(node);
  const rows = [];
  function visit(node, above) {
    if (wanted && !wanted.has(node)) return;
    const row = isOnlyDelegation(node) ? above : { node, above, depth: above ? above.depth + 1 : 0, folds: !wanted && node.children.length > 0 };
    if (row !== above) rows.push(row);
    if (wanted || !folded.has(node)) for (const child of node.children) visit(child, row);
  }
  if (root) visit(root, null);
  return rows;
}

const searchable = new WeakMap();

function textOf(node) {
  const state = `${node.attempts.length} ${node.status} ${node.last.text?.length}`;
  if (searchable.get(node)?.state !== state) {
    const results = node.attempts.map((it) => [it.status, it.text, it.reasoning, it.toolCalls, it.result, it.output, it.error?.message, it.answer?.value]);
    const text = leaves(filesNamed([node.name, node.input, node.arguments, node.value, node.request?.question, results])).join("\n");
    searchable.set(node, { state, text: text.toLowerCase() });
  }
  return searchable.get(node).text;
}

function leaves(value) {
  if (value == null) return [];
  if (Array.isArray(value)) return value.flatMap(leaves);
  return typeof value === "object" ? Object.entries(value).flatMap(leaves) : [value];
}

/** The nodes that hold every word of `text`, in the order of their rows. Null if there are no words. */
export function search(root, text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  if (!root || !words.length) return null;
  return root.walk().filter((node) => !isOnlyDelegation(node) && words.every((word) => textOf(node).includes(word)));
}

/** The nodes in which something went wrong, less those that only passed a failure on. */
export function errorsOf(trace) {
  const isError = (node) => node.raised || node.last.failedTries?.length > 0 || node.status === "error" || node.status === "unknown" || (node.type === "alert" && !trace.originOf(node.last.error));
  return trace.root?.walk().filter(isError) ?? [];
}

/** The first of `nodes` whose row comes after that of `from`, going round at the end. */
export function nextOf(root, nodes, from) {
  const order = root.walk();
  const wanted = new Set(nodes);
  return order.slice(order.indexOf(from) + 1).find((node) => wanted.has(node)) ?? nodes[0];
}
