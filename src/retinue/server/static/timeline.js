// The tree beside its timeline. Only the rows in view exist as elements, so a run's size does not matter.
import { el, fill, icon } from "./dom.js";
import { argumentsGist, duration, gist } from "./format.js";
import { elapsed } from "./trace.js";

const ROW = 28;
const MARGIN = 6; // rows drawn beyond each edge
const LABEL = 52; // px that a label on the axis needs
const PAUSE_SHARE = 0.18; // of the working time: a pause of days must not squeeze the work out of sight

export const nodeIcon = (node) => icon(node.type !== "run" ? node.type : node.kind === "agent" ? "agent" : "group");

export class Timeline {
  #rows = [];
  #drawn = new Map();
  #now = 0;
  #scale = null;

  constructor(trace, onSelect) {
    this.trace = trace;
    this.onSelect = onSelect;
    this.selected = null;
    this.axis = el("div.axis");
    this.bands = el("div");
    this.canvas = el("div.canvas", { role: "presentation" });
    this.scroller = el(
      "div.rows",
      { role: "tree", tabindex: 0, "aria-label": "Steps", onscroll: () => this.#draw(), onkeydown: (e) => this.#key(e) },
      this.canvas,
    );
    const head = el("div.trace-head", { "aria-hidden": "true" }, el("span", "Step"), el("span.time", "Time"), this.axis);
    this.element = el("section.trace", head, el("div.trace-body", el("div.bands", this.bands), this.scroller));
    new ResizeObserver(() => this.#scale && this.update(this.#now)).observe(this.scroller);
  }

  update(now) {
    const { scroller } = this;
    const atEnd = scroller.scrollTop > 0 && scroller.scrollTop + scroller.clientHeight >= scroller.scrollHeight - ROW;
    this.#now = now;
    this.#rows = this.trace.rows();
    if (!this.#rows.length) return;
    this.#scale = makeScale(this.trace, now, (100 * LABEL) / Math.max(LABEL, this.axis.clientWidth));
    this.canvas.style.height = `${this.#rows.length * ROW}px`;
    if (atEnd) scroller.scrollTop = scroller.scrollHeight;
    const { ticks, pauses } = this.#scale;
    fill(
      this.axis,
      ticks.map(({ left, label }) => el("span", { style: { left: `${left}%` } }, label)),
      pauses.map((pause) => pause.labelled && el("span.paused", { style: place(pause) }, duration(pause.length))),
    );
    fill(
      this.bands,
      ticks.map(({ left }) => el("i.tick", { style: { left: `${left}%` } })),
      pauses.map((pause) => el("i.band", { style: place(pause) })),
    );
    this.selected ??= this.trace.root;
    this.#draw();
  }

  select(node) {
    this.selected = node;
    const { scroller } = this;
    const top = node.row * ROW;
    scroller.scrollTop = Math.max(Math.min(scroller.scrollTop, top), top + ROW - scroller.clientHeight);
    this.#draw();
    this.onSelect();
  }

  #draw() {
    if (!this.#scale) return;
    const first = Math.max(0, Math.floor(this.scroller.scrollTop / ROW) - MARGIN);
    const visible = this.#rows.slice(first, first + Math.ceil(this.scroller.clientHeight / ROW) + 2 * MARGIN);
    const drawn = new Map(visible.map((node) => [node, this.#drawn.get(node) ?? this.#row(node)]));
    for (const [node, row] of this.#drawn) if (!drawn.has(node)) row.remove();
    // Rows stay put once drawn, so that a click survives the redraws of a live run.
    let next = this.canvas.firstChild;
    for (const [node, row] of drawn) {
      this.#paint(node, row);
      if (row === next) next = row.nextSibling;
      else this.canvas.insertBefore(row, next);
    }
    this.#drawn = drawn;
    this.scroller.setAttribute("aria-activedescendant", `step-${this.selected.id}`);
  }

  #row(node) {
    const toggle = el("span.toggle", { onclick: () => this.#collapse(node, !node.collapsed) }, icon("chevron"));
    const label = el("div.label", toggle, nodeIcon(node), el("span.name"), el("span.flag"), el("span.gist"));
    const attributes = { id: `step-${node.id}`, role: "treeitem", "data-type": node.type, onclick: () => this.select(node) };
    return el("div.row", attributes, label, el("span.time"), el("div.lane"));
  }

  #paint(node, row) {
    const [label, time, lane] = row.children;
    const [, , name, flag, summary] = label.children;
    row.style.top = `${node.row * ROW}px`;
    row.dataset.status = node.status ?? "";
    row.setAttribute("aria-level", node.depth + 1);
    row.setAttribute("aria-selected", node === this.selected);
    if (node.children.length) row.setAttribute("aria-expanded", !node.collapsed);
    label.style.paddingLeft = `${8 + Math.min(node.depth, 12) * 16}px`;
    setText(name, node.name);
    const plain = node.status === "completed" || node.status === "running";
    setText(flag, plain ? "" : node.status === "paused" ? "waiting" : (node.status ?? ""));
    setText(summary, summarise(node));
    setText(time, node.status ? duration(elapsed(node, this.#now)) : "");
    const bars = node.spans.map(({ start, end }) => {
      const left = this.#scale.at(start);
      return el("i.bar", { style: place({ left, width: Math.max(0, this.#scale.at(end ?? this.#now) - left) }) });
    });
    fill(lane, bars);
  }

  #collapse(node, collapsed) {
    if (!node.children.length) return;
    node.collapsed = collapsed;
    this.update(this.#now);
  }

  #key(event) {
    const node = this.selected;
    if (!node || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = Math.floor(this.scroller.clientHeight / ROW);
    const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
    const move = (by) => this.select(this.#rows[Math.max(0, Math.min(this.#rows.length - 1, node.row + by))]);
    if (event.key in moves) move(moves[event.key]);
    else if (event.key === "ArrowRight") node.collapsed ? this.#collapse(node, false) : node.children.length && move(1);
    else if (event.key === "ArrowLeft") {
      node.children.length && !node.collapsed ? this.#collapse(node, true) : this.select(node.above ?? node);
    } else if (event.key === "Enter" || event.key === " ") this.#collapse(node, !node.collapsed);
    else return;
    event.preventDefault();
  }
}

const place = ({ left, width }) => ({ left: `${left}%`, width: `${width}%` });

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function summarise(node) {
  if (node.error) return gist(node.error.message);
  if (node.type === "run") return node.kind === "agent" ? gist(node.input) : node.kind.replace("_", " ");
  if (node.type === "model") return gist(node.text) || (node.toolCalls ?? []).map((call) => call.name).join(", ");
  return gist(node.request?.question) || argumentsGist(node.arguments) || gist(node.value ?? node.result);
}

/**
 * Maps a time to a percentage of the width, of which a label needs `room`.
 * Ticks count working time, and long pauses are drawn short.
 */
function makeScale(trace, now, room) {
  const start = trace.root.spans[0].start;
  const pauses = trace.pauses.map((pause) => ({ start: pause.start, length: Math.max(0, (pause.end ?? now) - pause.start) }));
  const working = Math.max(0.001, now - start - pauses.reduce((sum, pause) => sum + pause.length, 0));
  const longest = (working * PAUSE_SHARE) / Math.sqrt(pauses.length);
  const total = pauses.reduce((sum, pause) => sum + Math.min(pause.length, longest), working);
  const at = (time) => {
    let offset = time - start;
    for (const pause of pauses) {
      const inside = Math.max(0, Math.min(pause.length, time - pause.start));
      if (pause.length > longest) offset -= inside * (1 - longest / pause.length);
    }
    return Math.max(0, Math.min(100, (100 * offset) / total));
  };
  for (const pause of pauses) {
    pause.left = at(pause.start);
    pause.width = at(pause.start + pause.length) - pause.left;
    pause.labelled = pause.width > room * 0.6;
  }
  const ticks = [];
  const least = total * Math.max(0.2, room / 100);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = Math.max(0.001, [1, 2, 5, 10, 20].map((factor) => factor * power).find((size) => size >= least));
  for (let worked = 0; worked < working; worked += step) {
    const left = at(pauses.reduce((time, pause) => (time > pause.start ? time + pause.length : time), start + worked));
    const crowded = left > 100 - room / 2 || pauses.some((pause) => pause.labelled && left > pause.left - room * 0.7 && left < pause.left + pause.width);
    ticks.push({ left, label: crowded ? "" : worked ? duration(worked).replace(".0 s", " s") : "0" });
  }
  return { at, ticks, pauses };
}
