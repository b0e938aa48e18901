// The cards of some runs' requests. A click must land on the card that it was aimed at, so:
// - a card keeps its place, and new ones join at the end;
// - one that is answered stays for a while;
// - when cards do move, their buttons are off for a moment.
import { html, useEffect, useRef, useState } from "../lib/html.js";
import { runKey } from "../lib/runs.js";
import { RequestCard } from "./card.js";

const LINGER_MS = 1500;
const FREEZE_MS = 500;

/** In an `inbox`, answered cards stay until the person clears them. */
export function RequestList({ runs, inbox }) {
  const cards = useRef(new Map()).current;
  const [, redraw] = useState();
  const [frozen, setFrozen] = useState(false);

  for (const card of cards.values()) card.listed = false;
  for (const run of runs) {
    for (const request of run.pending) {
      if (inbox && !request.may_answer) continue;
      const key = `${runKey(run)} ${request.id}`;
      cards.set(key, Object.assign(cards.get(key) ?? { key }, { run, request, listed: true }));
    }
  }
  const shown = [...cards.values()];
  const settled = shown.filter((card) => card.settled && !card.listed);
  const settledKeys = settled.map((card) => card.key).join();

  function clear() {
    for (const card of settled) cards.delete(card.key);
    setFrozen({});
  }
  useEffect(() => {
    if (!frozen) return;
    const timer = setTimeout(setFrozen, FREEZE_MS, false);
    return () => clearTimeout(timer);
  }, [frozen]);
  useEffect(() => {
    if (inbox || !settled.length) return;
    const timer = setTimeout(clear, LINGER_MS);
    return () => clearTimeout(timer);
  }, [settledKeys]);

  const open = shown.filter((card) => !card.settled).length;
  return html`
    ${inbox && html`
      <div class="inbox-bar">
        <p class="muted" role="status">${open ? "Answered cards stay in place until you clear them." : "Nothing is waiting for you."}</p>
        <button class=${settled.length ? null : "unseen"} onClick=${clear}>Clear answered</button>
      </div>`}
    <div class="requests">
      ${shown.map((card) => html`
        <${RequestCard} key=${card.key} run=${card.run} request=${card.request} listed=${card.listed} frozen=${Boolean(frozen)}
          withOrigin=${inbox} onSettled=${(value) => redraw({ ...Object.assign(card, { settled: value }) })} />`)}
    </div>`;
}
