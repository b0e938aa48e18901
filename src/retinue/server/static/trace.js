// Folds a run's events into a tree of nodes: member runs, calls, requests and notes.
// A node has one span for each attempt at it. An open span has no end.

const ENDINGS = { run_completed: "completed", run_failed: "failed", run_paused: "paused", run_cancelled: "cancelled" };
const CALL_STATUS = { ok: "completed", error: "error", denied: "denied", failed: "failed", unknown: "unknown" };

export class Trace {
  root = null;
  pauses = []; // spans in which nothing in the tree ran
  lastTime = 0;
  usage = emptyUsage();
  #runs = new Map();
  #requests = new Map();
  #nodes = 0;

  add(event) {
    this.lastTime = Math.max(this.lastTime, event.time);
    if (event.type === "run_started") return this.#startRun(event);
    const run = this.#runs.get(event.run_id);
    if (event.type === "input_answered") return this.#answer(event);
    if (!run) return;
    if (event.type in ENDINGS) return this.#endRun(run, event);
    const call = run.calls.get(event.step);
    if (call) call.version++;
    switch (event.type) {
      case "model_call_started": {
        const fields = { name: event.model, provider: event.provider, purpose: event.purpose, seq: event.seq };
        return this.#open(this.#call(run, event, "model"), event, { ...fields, text: "", reasoning: "" });
      }
      case "text_delta":
        return call && (call.text += event.text);
      case "reasoning_delta":
        return call && (call.reasoning += event.text);
      case "text_reset":
        return call && Object.assign(call, { text: "", reasoning: "" });
      case "model_call_completed": {
        const { text, reasoning, tool_calls, usage } = event.response;
        const node = this.#call(run, event, "model");
        this.#charge(node, usage);
        const thoughts = reasoning.map((item) => item.text).filter(Boolean).join("\n\n");
        return close(node, event, "completed", { text, reasoning: thoughts, toolCalls: tool_calls });
      }
      case "tool_call_started":
        return this.#open(this.#call(run, event, "tool"), event, { name: event.tool, arguments: event.arguments });
      case "tool_call_completed": {
        const node = this.#call(run, event, "tool");
        node.arguments ??= askedArguments(run, event.call_id);
        return close(node, event, CALL_STATUS[event.status], { name: event.tool, result: event.result, files: event.files });
      }
      case "step_started":
        return this.#open(this.#call(run, event, "step"), event, { name: event.name });
      case "step_completed":
        return close(this.#call(run, event, "step"), event, "completed", { name: event.name, result: event.result });
      case "call_failed":
        if (call && event.usage) this.#charge(call, event.usage);
        return call && close(call, event, "failed", { error: event.error });
      case "call_interrupted":
        return call && close(call, event, event.paused ? "paused" : "cancelled");
      case "input_requested":
        return this.#ask(run, event);
      case "handoff":
        return this.#note(run, event, "handoff", `${event.source} → ${event.target}`);
      case "custom":
        return this.#note(run, event, "note", event.name, { value: event.data });
      case "message":
        return this.#note(run, event, "note", event.message.note ? "note" : "message", { value: event.message.text });
      case "history_condensed":
        return this.#note(run, event, "note", "history condensed", { value: event.summary });
      case "failure_contained":
        return this.#note(run, event, "alert", `failure contained (${event.action})`, { error: event.error });
    }
  }

  /** The nodes to show, in order, each with its `depth`. A delegation's tool call gives way to the member's run. */
  rows() {
    const rows = [];
    const visit = (node, above) => {
      if (node.type === "tool" && node.name.startsWith("ask_") && node.children[0]?.type === "run") {
        return node.children.forEach((child) => visit(child, above));
      }
      Object.assign(node, { above, depth: above ? above.depth + 1 : 0, row: rows.length });
      rows.push(node);
      if (!node.collapsed) node.children.forEach((child) => visit(child, node));
    };
    if (this.root) visit(this.root, null);
    return rows;
  }

  #node(parent, event, type) {
    const node = { id: this.#nodes++, type, name: type, parent, path: event.path, children: [], spans: [], version: 0 };
    parent?.children.push(node);
    return node;
  }

  #call(run, event, type) {
    if (!run.calls.has(event.step)) run.calls.set(event.step, this.#node(enclosing(run, event.step), event, type));
    return run.calls.get(event.step);
  }

  #open(node, event, fields) {
    if (node.spans.length) node.spans.at(-1).end ??= event.time;
    node.spans.push({ start: event.time });
    Object.assign(node, { status: "running", error: null, version: node.version + 1 }, fields);
  }

  #startRun(event) {
    let node = this.#runs.get(event.run_id);
    if (!node) {
      const caller = this.#runs.get(event.parent_run_id);
      node = this.#node(caller && enclosing(caller, event.step), event, "run");
      Object.assign(node, { name: event.path.at(-1), kind: event.kind, input: event.input, calls: new Map() });
      this.#runs.set(event.run_id, node);
      this.root ??= node;
    }
    if (node === this.root && this.pauses.length) this.pauses.at(-1).end ??= event.time;
    this.#open(node, event);
  }

  #endRun(run, event) {
    const status = event.reason === "interrupted" ? "interrupted" : ENDINGS[event.type];
    close(run, event, status, { output: event.output, error: event.error });
    if (run !== this.root) return;
    if (status === "cancelled") {
      for (const node of this.#requests.values()) if (node.status === "paused") close(node, event, "cancelled");
    }
    if (this.pauses.length) this.pauses.at(-1).end ??= event.time;
    if (status !== "completed" && status !== "cancelled") this.pauses.push({ start: event.time });
  }

  #ask(run, event) {
    const { request } = event;
    if (this.#requests.has(request.id)) return;
    const node = this.#node(enclosing(run, event.step), event, "request");
    const name = { approval: `approve ${request.tool}`, in_doubt: `${request.tool} in doubt`, question: "question" };
    this.#open(node, event, { name: name[request.kind], request, arguments: request.arguments, status: "paused" });
    this.#requests.set(request.id, node);
    // It was cut off, which is not to say that it had no effect.
    if (request.kind === "in_doubt" && node.parent.type !== "run") close(node.parent, event, "unknown");
  }

  #answer(event) {
    const node = this.#requests.get(event.request_id);
    const status = event.approved == null ? "answered" : event.approved ? "approved" : "denied";
    if (node) close(node, event, status, { value: event.value });
  }

  #note(run, event, type, name, fields) {
    close(this.#node(enclosing(run, event.step), event, type), event, null, { name, ...fields });
  }

  #charge(node, usage) {
    const totals = [this.usage];
    for (let holder = node; holder; holder = holder.parent) {
      totals.push((holder.usage ??= emptyUsage()));
      holder.version++;
    }
    for (const total of totals) {
      for (const name of Object.keys(total)) {
        total[name] = total[name] == null || usage[name] == null ? null : total[name] + usage[name];
      }
    }
  }
}

function emptyUsage() {
  const tokens = { input_tokens: 0, output_tokens: 0, cached_tokens: 0, reasoning_tokens: 0, total_tokens: 0 };
  return { model_calls: 0, ...tokens, cost: 0 };
}

function close(node, event, status, fields) {
  if (!node.spans.length) node.spans.push({ start: event.time });
  node.spans.at(-1).end ??= event.time;
  Object.assign(node, { status, version: node.version + 1 }, fields);
}

/** The innermost call of `run` that `step` is in, or else the run. */
function enclosing(run, step) {
  for (let key = step; key; key = key.slice(0, Math.max(0, key.lastIndexOf("/")))) {
    const call = run.calls.get(key);
    if (call && call.type !== "model") return call;
  }
  return run;
}

/** A call that never started has its arguments only in the reply that asked for it. */
function askedArguments(run, callId) {
  const reply = run.children.findLast((node) => node.toolCalls?.length);
  return reply?.toolCalls.find((call) => call.id === callId)?.arguments;
}

export const elapsed = (node, now) => node.spans.reduce((sum, span) => sum + Math.max(0, (span.end ?? now) - span.start), 0);
