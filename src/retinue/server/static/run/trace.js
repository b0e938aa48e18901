// Folds a run's events into a tree of nodes: members' runs, calls, requests and notes.
import { Node } from "./node.js";

const ENDINGS = { run_completed: "completed", run_failed: "failed", run_paused: "paused", run_cancelled: "cancelled" };
const TOOL_STATUS = { ok: "completed", error: "error", denied: "denied", failed: "failed", unknown: "unknown" };

export class Trace {
  root = null;
  nodes = new Map(); // by id, in the order in which they began
  pauses = []; // spans in which nothing in the tree ran
  seq = 0; // of the last stored event
  lastTime = 0;
  version = 0; // rises with every change
  #runs = new Map();
  #requests = new Map();
  #origins = new Map();
  #unread = [];

  add(event) {
    this.version++;
    this.lastTime = Math.max(this.lastTime, event.time);
    if (event.stored) this.seq = event.seq;
    if (event.type === "run_started") return this.#startRun(event);
    if (event.type === "input_answered") return this.#answer(event);
    const run = this.#runs.get(event.run_id);
    if (!run) return;
    if (event.type in ENDINGS) return this.#endRun(run, event);
    const call = run.calls.get(event.step);
    switch (event.type) {
      case "model_call_started": {
        const node = this.#call(run, event, "model", { name: event.model, provider: event.provider, purpose: event.purpose });
        return node.open(event, { text: "", reasoning: "" });
      }
      case "text_delta":
        return call && (call.last.text += event.text);
      case "reasoning_delta":
        return call && (call.last.reasoning += event.text);
      case "text_reset":
        return call && Object.assign(call.last, { text: "", reasoning: "" });
      case "model_call_completed": {
        const { model, provider } = event.response; // after a fallback, not the one that was asked
        const node = this.#call(run, event, "model", model && { name: model, provider });
        return node.close(event, "completed", { ...replyOf(event.response), replacedBy: event.replaced_by });
      }
      case "tool_call_started":
        return this.#call(run, event, "tool", { name: event.tool, arguments: event.arguments }).open(event);
      case "tool_call_completed": {
        const node = this.#call(run, event, "tool", { name: event.tool });
        node.altered = node.delegate && JSON.stringify(event.result) !== JSON.stringify(node.delegate.last.output);
        if (event.changed_arguments) Object.assign(node, { arguments: event.changed_arguments, changed: true });
        node.arguments ??= askedArguments(run, event.call_id);
        return node.close(event, TOOL_STATUS[event.status], { result: event.result, files: event.files });
      }
      case "step_started":
        return this.#call(run, event, "step", { name: event.name, arguments: event.arguments }).open(event);
      case "step_completed":
        return this.#call(run, event, "step", { name: event.name }).close(event, "completed", { result: event.result });
      case "call_failed":
        return call && this.#fail(call, event, event.usage && { usage: event.usage });
      case "call_interrupted":
        // A call that was cut off may still have had its effect.
        return call?.close(event, event.paused ? "paused" : call.hasOwnEffect ? "unknown" : "cancelled");
      case "input_requested":
        return this.#ask(run, event);
      case "handoff":
        return this.#note(run, event, "handoff", { name: `${event.source} → ${event.target}`, source: event.source, target: event.target });
      case "custom":
        return this.#note(run, event, "note", { name: event.name, value: event.data });
      case "message_received": {
        const node = this.#node(run, event, "message", { name: "user sent", value: event.text, message: { role: "user" } });
        this.#unread.push(node);
        return node.close(event, "unread");
      }
      case "message":
        return this.#say(run, event);
      case "usage_added":
        return this.#note(run, event, "note", { name: "usage added" }, { usage: event.usage });
      case "history_condensed":
        return this.#note(run, event, "note", { name: "history condensed", value: event.summary });
      case "history_shortened": {
        const what = event.characters ? `cut to ${event.characters} characters` : "replaced by stubs";
        return this.#note(run, event, "note", { name: "history shortened", value: `Messages ${what}: ${event.handles.join(", ")}` });
      }
      case "failure_contained":
        return this.#note(run, event, "alert", { name: `failure contained (${event.action})` }, { error: event.error });
    }
  }

  /** A new connection is sent the replies in progress from their start. */
  forgetDeltas() {
    for (const node of this.nodes.values()) {
      if (node.type === "model" && node.status === "running") Object.assign(node.last, { text: "", reasoning: "" });
    }
  }

  /** The node in which a failure began. */
  originOf(error) {
    return this.#origins.get(failureKey(error));
  }

  #node(parent, event, type, fields) {
    const node = Object.assign(new Node(parent, event, type), fields);
    this.nodes.set(node.id, node);
    return node;
  }

  #call(run, event, type, fields) {
    if (!run.calls.has(event.step)) run.calls.set(event.step, this.#node(enclosing(run, event.step), event, type));
    return Object.assign(run.calls.get(event.step), fields);
  }

  #note(run, event, type, fields, result) {
    this.#node(enclosing(run, event.step), event, type, fields).close(event, null, result);
  }

  #say(run, event) {
    const { note, author, role, text } = event.message;
    if (note) return this.#note(run, event, "note", { name: "note to the model", value: text });
    const received = role === "user" && this.#unread.find((node) => node.status === "unread" && node.value === text);
    if (received) received.last.status = null;
    // The user's words may be in the tree already: as they arrived, or as the answer to a handoff's question.
    const repeats = Boolean(received) || run.children.at(-1)?.last.answer?.value === text;
    this.#note(run, event, "message", { name: received ? "message read" : `${author ?? role} said`, value: text, message: event.message, repeats });
  }

  #fail(node, event, fields) {
    const key = failureKey(event.error);
    node.close(event, "failed", { error: event.error, ...fields });
    const passedOn = node.children.some((child) => child.attempts.some(({ error }) => error && failureKey(error) === key));
    if (passedOn) return;
    node.raised = true;
    this.#origins.set(key, node);
  }

  #startRun(event) {
    let node = this.#runs.get(event.run_id);
    if (!node) {
      const caller = this.#runs.get(event.parent_run_id);
      const parent = caller && enclosing(caller, event.step);
      node = this.#node(parent, event, "run", { name: event.path.at(-1), kind: event.kind, input: event.input, calls: new Map() });
      // Only a team's delegation starts a member under this key. A tool's name proves nothing.
      if (parent?.type === "tool" && event.step.endsWith("/run")) parent.delegate = node;
      this.#runs.set(event.run_id, node);
      this.root ??= node;
    }
    if (node === this.root && this.pauses.length) this.pauses.at(-1).end ??= event.time;
    node.open(event);
  }

  #endRun(run, event) {
    const status = event.reason === "interrupted" ? "interrupted" : ENDINGS[event.type];
    if (status === "failed") this.#fail(run, event);
    else run.close(event, status, { output: event.output });
    for (const { id } of event.pending ?? []) {
      if (this.#requests.has(id)) Object.assign(this.#requests.get(id).last, { status: "paused", end: undefined });
    }
    if (status !== "paused" && status !== "interrupted") {
      // Whatever was waiting beneath it gets no ending of its own.
      for (const node of run.walk()) if (node.status === "paused") node.close(event, status === "failed" ? "stopped" : "cancelled");
    }
    if (run !== this.root) return;
    if (this.pauses.length) this.pauses.at(-1).end ??= event.time;
    if (status !== "completed" && status !== "cancelled") this.pauses.push({ start: event.time });
  }

  #ask(run, event) {
    const { request } = event;
    if (this.#requests.has(request.id)) return;
    const name = { approval: `approve ${request.tool}`, in_doubt: `${request.tool} in doubt`, signal: `signal ${request.name}` }[request.kind] ?? request.kind;
    const node = this.#node(enclosing(run, event.step), event, "request", { name, request, arguments: request.arguments });
    node.open(event, { status: "paused" });
    this.#requests.set(request.id, node);
    if (request.kind === "in_doubt" && node.parent.type !== "run") node.parent.close(event, "unknown");
  }

  #answer(event) {
    const node = this.#requests.get(event.request_id);
    node?.close(event, statusAfter(node.request, event), { answer: event });
  }
}

function statusAfter({ kind }, { approved, expired }) {
  if (kind === "timer") return "completed";
  if (expired) return "expired";
  if (approved === null) return kind === "signal" ? "received" : "answered";
  if (kind === "in_doubt") return approved ? "run again" : "left unknown";
  return approved ? "approved" : "denied";
}

const failureKey = (error) => JSON.stringify([error.path, error.message]);

export const replyOf = ({ text, reasoning, tool_calls, usage, citations, failed_models }) => ({
  text,
  reasoning: reasoning.map((item) => item.text).filter(Boolean).join("\n\n"),
  toolCalls: tool_calls,
  usage,
  citations,
  failedTries: failed_models,
});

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
  const reply = run.children.findLast((node) => node.last?.toolCalls?.length);
  return reply?.last.toolCalls.find((call) => call.id === callId)?.arguments;
}
