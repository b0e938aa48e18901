// The requests that wait for this person.
import { get } from "../lib/api.js";
import { html } from "../lib/html.js";
import { useRunPages } from "../lib/loading.js";
import { RequestList } from "../requests/list.js";
import { Page, Problem } from "../ui/parts.js";

const PAGE = 25;

export const loadInbox = (before, signal) => get("v1/inbox", { before, limit: PAGE }, signal);

export function InboxPage() {
  const { runs, error, more } = useRunPages(loadInbox, []);
  return html`
    <${Page} title="Inbox">
      ${runs && html`<${RequestList} runs=${runs} inbox />`}
      ${more && html`<button onClick=${more}>Show more</button>`}
      <${Problem} error=${error} />
    <//>`;
}
