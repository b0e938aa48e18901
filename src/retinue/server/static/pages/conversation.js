// A session, read and continued as a chat.
import { link } from "../lib/address.js";
import { get } from "../lib/api.js";
import { html, useLayoutEffect, useRef } from "../lib/html.js";
import { useRunPages } from "../lib/loading.js";
import { isLive, runKey } from "../lib/runs.js";
import { servedMember, server, whyNotServed } from "../lib/server.js";
import { continueConversation } from "../lib/turns.js";
import { RequestList } from "../requests/list.js";
import { Turn } from "../run/turn.js";
import { Composer } from "../ui/composer.js";
import { Problem, useTitle } from "../ui/parts.js";

const PAGE = 10;
const NEAR = 40; // px from the end that count as being there

/** Keeps the end of a growing log in view, unless the reader has scrolled up or could be aiming at a request. */
function useStickToEnd() {
  const scroller = useRef();
  useLayoutEffect(() => {
    const element = scroller.current;
    let height = 0;
    const observer = new ResizeObserver(() => {
      const wasAtEnd = element.scrollTop + element.clientHeight >= height - NEAR;
      if (wasAtEnd && !element.querySelector(".request:hover")) element.scrollTop = element.scrollHeight;
      height = element.scrollHeight;
    });
    observer.observe(element.firstElementChild);
    return () => observer.disconnect();
  }, []);
  return scroller;
}

export function ConversationPage({ id, params }) {
  const filter = { session_id: id, user_id: params.user ?? server.user_id, limit: PAGE };
  const { runs, error, more } = useRunPages((before, signal) => get("v1/runs", { ...filter, before }, signal), [id]);
  const scroller = useStickToEnd();
  useTitle(`Conversation ${id}`);

  const name = runs?.[0]?.member;
  const member = servedMember(name);
  const readOnly = name && (runs[0].user_id === server.user_id ? whyNotServed(name) : "Only its own user can continue a conversation.");
  const placeholder = runs?.some(isLive) ? "Send a message to this turn as it works…" : member?.input_schema ? "The next input, as JSON" : "Continue this conversation…";
  const obstacle = runs?.some((run) => run.status === "paused") && "This conversation is waiting for what is shown above. A new message can be sent after that.";
  async function send(text) {
    await continueConversation(member, id, text);
    scroller.current?.scrollTo(0, scroller.current.scrollHeight);
  }
  return html`
    <div class="conversation">
      <header class="summary">
        <div class="title"><h1 class="clip">Conversation <span class="muted">${id}</span></h1></div>
        <div class="commands"><a class="button" href=${link("runs", null, { q: `session:${JSON.stringify(id)}` })}>Its runs</a></div>
      </header>
      <${Problem} error=${error} />
      <div class="log" ref=${scroller}>
        <div>
          ${more && html`<button onClick=${more}>Show earlier turns</button>`}
          ${runs?.length === 0 && html`<p class="muted">There is no such conversation. It may have been deleted, or belong to someone else.</p>`}
          ${runs?.toReversed().map((run) => html`<${Turn} key=${runKey(run)} run=${run} queuedBehind=${isLive(run) && run !== runs.findLast(isLive)} />`)}
          <${RequestList} key="requests" runs=${runs ?? []} />
        </div>
      </div>
      ${readOnly
        ? html`<p class="composer muted">${readOnly}</p>`
        : html`<${Composer} draft=${["conversation", id]} placeholder=${placeholder} send=${send} focused
            obstacle=${member ? obstacle : runs ? "There is no conversation to continue." : "Loading…"} />`}
    </div>`;
}
