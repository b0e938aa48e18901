// The tree beside its timeline. Only the rows in view exist as elements, so a run's size does not matter.
import { duration } from "../lib/format.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../lib/html.js";
import { rowsOf } from "./outline.js";
import { Row, place } from "./row.js";
import { makeScale } from "./scale.js";

const MARGIN = 6; // rows drawn beyond each edge
const LABEL = 52; // px that a label on the axis needs

/** The scroller's measures, kept current. A row's height comes from the style sheet, as it is taller for touch. */
function useViewport() {
  const [scroller, axis] = [useRef(), useRef()];
  const [view, setView] = useState({ top: 0, height: 0, row: 28, axisWidth: 0 });
  function measure() {
    const { scrollTop: top, clientHeight: height } = scroller.current;
    const row = parseFloat(getComputedStyle(scroller.current).getPropertyValue("--row"));
    setView({ top, height, row, axisWidth: axis.current.clientWidth });
  }
  useLayoutEffect(() => {
    const observer = new ResizeObserver(measure);
    observer.observe(scroller.current);
    return () => observer.disconnect();
  }, []);
  return { scroller, axis, view, measure };
}

/** `onSelect(node, byKey)` is asked to change `selected`. With `matches`, other rows are left out. */
export function Timeline({ trace, now, live, matches, selected, onSelect }) {
  const { scroller, axis, view, measure } = useViewport();
  const [folded, setFolded] = useState(new Set());
  const rows = useMemo(() => rowsOf(trace.root, folded, matches), [trace.version, folded, matches]);
  const position = useMemo(() => rows.findIndex((row) => row.node === selected), [rows, selected]);
  const scale = makeScale(trace, now, (100 * LABEL) / Math.max(LABEL, view.axisWidth));

  const fold = (node, hide) => setFolded((old) => new Set(hide ? [...old, node] : [...old].filter((other) => other !== node)));
  useLayoutEffect(() => {
    for (let node = selected.parent; node; node = node.parent) if (folded.has(node)) fold(node, false);
  }, [selected]);

  useLayoutEffect(() => {
    const [element, top] = [scroller.current, position * view.row];
    if (position < 0 || !view.height) return;
    const distant = top < element.scrollTop - view.row || top > element.scrollTop + view.height + view.row;
    element.scrollTop = distant ? top - view.height / 3 : Math.max(Math.min(element.scrollTop, top), top + view.row - view.height);
    measure();
  }, [selected, position < 0, view.height > 0, Boolean(matches)]);

  // Someone who has scrolled to the end of a live run is kept there.
  const length = useRef(0);
  useLayoutEffect(() => {
    const element = scroller.current;
    if (live && element.scrollTop > 0 && element.scrollTop + view.height >= (length.current - 1) * view.row) element.scrollTop = element.scrollHeight;
    length.current = rows.length;
  }, [rows.length]);

  function onKeyDown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !rows.length) return;
    const { node, above, folds } = rows[Math.max(0, position)];
    const page = Math.floor(view.height / view.row);
    const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
    const move = (by) => onSelect(rows[Math.max(0, Math.min(rows.length - 1, position + by))].node, true);
    if (event.key in moves) move(moves[event.key]);
    else if (event.key === "ArrowRight") folded.has(node) ? fold(node, false) : folds && move(1);
    else if (event.key === "ArrowLeft") folds && !folded.has(node) ? fold(node, true) : onSelect(above?.node ?? node, true);
    else if (event.key === "Enter" || event.key === " ") folds && fold(node, !folded.has(node));
    else return;
    event.preventDefault();
  }

  const first = Math.max(0, Math.min(rows.length - 1, Math.floor(view.top / view.row)) - MARGIN);
  const visible = rows.slice(first, first + Math.ceil(view.height / view.row) + 2 * MARGIN);
  const active = visible.some((row) => row.node === selected) ? `step-${selected.id}` : null;
  return html`
    <section class="trace">
      <div class="trace-head" aria-hidden="true">
        <span>Step</span><span class="time">Time</span>
        <div class="axis" ref=${axis}>
          ${scale.ticks.map(({ left, label }) => html`<span style=${{ left: `${left}%` }}>${label}</span>`)}
          ${scale.pauses.map((pause) => pause.labelled && html`<span class="paused" style=${place(pause.left, pause.width)}>${duration(pause.length)}</span>`)}
        </div>
      </div>
      <div class="trace-body">
        <div class="bands"><div>
          ${scale.ticks.map(({ left }) => html`<i class="tick" style=${{ left: `${left}%` }} />`)}
          ${scale.pauses.map((pause) => html`<i class="band" style=${place(pause.left, pause.width)} />`)}
        </div></div>
        <div class="rows" role="tree" tabindex="0" aria-label="Steps" aria-activedescendant=${active} ref=${scroller} onScroll=${measure} onKeyDown=${onKeyDown}>
          <div class="canvas" role="presentation" style=${{ height: `${rows.length * view.row}px` }}>
            ${visible.map((row, index) => html`
              <${Row} key=${row.node.id} row=${row} top=${(first + index) * view.row} scale=${scale} now=${now} selected=${row.node === selected}
                folded=${folded.has(row.node)} onSelect=${() => onSelect(row.node)} onFold=${() => fold(row.node, !folded.has(row.node))} />`)}
          </div>
        </div>
      </div>
    </section>`;
}
