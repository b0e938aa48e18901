// Everything about the selected step.
import { get, runPath } from "./api.js";
import { badge, el, fill } from "./dom.js";
import { cost, count, duration, fileLabel, filesNamed, moment, pretty, trail } from "./format.js";
import { nodeIcon } from "./timeline.js";
import { elapsed } from "./trace.js";

const LONG_TEXT = 20000;
const RECENT_MESSAGES = 30;

export class Detail {
  element = el("aside.detail", { "aria-label": "Step details", tabindex: 0 });
  #node = null;
  #version = -1;
  #sent = null;
  #time = el("span");

  constructor(runId) {
    this.runId = runId;
  }

  show(node, now) {
    if (!node) return;
    this.#time.textContent = duration(elapsed(node, now));
    if (node === this.#node && node.version === this.#version) return;
    if (node !== this.#node) {
      this.element.scrollTop = 0;
      this.#sent = node.seq ? this.#loadSent(node) : null;
    }
    [this.#node, this.#version] = [node, node.version];
    fill(
      this.element,
      el("header", { "data-type": node.type }, nodeIcon(node), el("h2.clip", node.name), node.status && badge(node.status)),
      el("p.muted", trail(node.path)),
      facts(measures(node, this.#time)),
      node.error && section("Failure", failure(node.error)),
      contents(node).map(([title, value]) => value != null && value !== "" && section(title, block(value))),
      node.toolCalls?.length > 0 && section("Tool calls", node.toolCalls.map(toolCall)),
      node.files?.length > 0 && section("Files", node.files.map(file)),
      this.#sent,
    );
  }

  #loadSent(node) {
    const body = el("div.stack", el("p.muted", "Loading…"));
    const render = ({ instructions, messages }, from) =>
      fill(
        body,
        instructions && message({ role: "instructions", text: instructions }),
        from > 0 && el("button", { onclick: () => render({ instructions, messages }, 0) }, `Show ${count(from)} earlier`),
        messages.slice(from).map(message),
      );
    // The short wait spares the server a request for each row that an arrow key passes over.
    setTimeout(() => {
      if (this.#node !== node) return;
      get(`${runPath(this.runId)}/requests/${node.seq}`).then(
        (sent) => render(sent, Math.max(0, sent.messages.length - RECENT_MESSAGES)),
        (error) => fill(body, el("p.muted", error.message)),
      );
    }, 80);
    return section("Sent to the model", body);
  }
}

function measures(node, time) {
  const { usage } = node;
  return [
    ["Started", moment(node.spans[0].start)],
    node.status && [node.type === "request" ? "Waited" : "Time", time],
    node.spans.length > 1 && ["Attempts", count(node.spans.length)],
    node.provider && ["Provider", node.provider],
    node.purpose && node.purpose !== "reply" && ["Purpose", node.purpose],
    usage && ["Tokens", `${count(usage.input_tokens)} in · ${count(usage.output_tokens)} out`],
    usage?.cached_tokens > 0 && ["Cached", count(usage.cached_tokens)],
    usage?.reasoning_tokens > 0 && ["Reasoning", count(usage.reasoning_tokens)],
    usage && ["Cost", cost(usage.cost)],
  ];
}

function contents(node) {
  return [
    ["Input", filesNamed(node.input)],
    ["Output", filesNamed(node.output)],
    ["Question", node.request?.question],
    ["Arguments", node.arguments],
    ["Result", filesNamed(node.result)],
    [node.type === "request" ? "Answer" : "Content", filesNamed(node.value)],
    ["Reasoning", node.reasoning],
    ["Reply", node.text],
  ];
}

const section = (title, ...body) => el("section", el("h3", title), body);

export const facts = (pairs) =>
  el("dl.facts", pairs.filter(Boolean).map(([name, value]) => [el("dt", name), el("dd", value)]));

/** A value in full, with the tail of a very long one behind a button. */
export function block(value) {
  const text = pretty(value);
  const element = el(typeof value === "string" ? "div.block" : "div.block.code", text.slice(0, LONG_TEXT));
  if (text.length > LONG_TEXT) {
    element.append("…\n", el("button", { onclick: () => fill(element, text) }, `Show all ${count(text.length)} characters`));
  }
  return element;
}

export function failure(error) {
  const cause = error.detail ? `${error.type}: ${error.detail}` : null;
  const adds = cause && !error.message.includes(cause);
  return el("div.failure", el("strong", trail(error.path)), el("div", error.message), adds && el("div.code", `Cause: ${cause}`));
}

const toolCall = (call) => el("div.block.code", el("strong", call.name), " ", call.malformed ?? pretty(call.arguments));

const file = (item) => el("span.chip", fileLabel(item));

function message(item) {
  const who = [item.role, item.tool || item.author, item.is_error && "error"].filter(Boolean).join(" · ");
  const parts = [item.text && block(item.text), item.tool_calls?.map(toolCall), item.files?.map(file)];
  return el("div.message", { "data-role": item.role }, el("span.who", who), parts.filter(Boolean));
}
