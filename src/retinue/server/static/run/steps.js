// A run's steps, and the tools for finding one.
import { setParams } from "../lib/address.js";
import { count } from "../lib/format.js";
import { html, useMemo } from "../lib/html.js";
import { errorsOf, nextOf, search } from "./outline.js";
import { Timeline } from "./timeline.js";

const select = (node, replace) => setParams({ step: node.id, attempt: null }, { replace });

export function Steps({ trace, now, live, selected, find = "", tabs }) {
  const matches = useMemo(() => search(trace.root, find), [trace.version, find]);
  const errors = useMemo(() => errorsOf(trace), [trace.version]);

  function nextError() {
    const node = nextOf(trace.root, errors, selected);
    const failed = node.attempts.findLastIndex((attempt) => attempt.error);
    setParams({ step: node.id, attempt: failed < 0 || node.last.error ? null : failed + 1, find: null });
  }
  const onKeyDown = (event) => event.key === "Enter" && matches?.length && select(nextOf(trace.root, matches, selected), true);

  return html`
    <div class="toolbar">
      ${tabs}
      <input type="search" aria-label="Find in this run" placeholder="Find in this run" data-key="f" value=${find}
        onInput=${(event) => setParams({ find: event.target.value }, { replace: Boolean(find) })} onKeyDown=${onKeyDown} />
      ${matches && html`<span class="muted" role="status">${count(matches.length)} found</span>`}
      ${errors.length > 0 && html`<button data-key="e" onClick=${nextError}>Next error <span class="count bad">${count(errors.length)}</span></button>`}
    </div>
    <${Timeline} trace=${trace} now=${now} live=${live} matches=${matches} selected=${selected} onSelect=${select} />`;
}
