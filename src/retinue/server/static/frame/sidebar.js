// The menu, the latest runs, and who is signed in. On a phone it folds into a bar.
import { link } from "../lib/address.js";
import { get, token } from "../lib/api.js";
import { ago, gist } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useLoad } from "../lib/loading.js";
import { runKey, runLink } from "../lib/runs.js";
import { server } from "../lib/server.js";
import { toggleTheme } from "../lib/theme.js";
import { loadInbox } from "../pages/inbox.js";
import { Icon } from "../ui/icons.js";
import { statusWord } from "../ui/parts.js";
import { places } from "./places.js";
import { showShortcuts } from "./shortcuts.js";

const RECENT = 20;

function useWaitingCount() {
  const { data } = useLoad((signal) => loadInbox(null, signal), []);
  const count = data?.runs.reduce((sum, run) => sum + run.pending.filter((request) => request.may_answer).length, 0);
  return count > 0 && html`<span class="count">${count}${data.next && "+"}</span>`;
}

function RecentRuns({ current }) {
  const { data } = useLoad((signal) => get("v1/runs", { limit: RECENT }, signal), []);
  return html`
    <section class="recent" aria-label="Latest runs">
      ${data?.runs.map((run) => html`
        <a key=${runKey(run)} href=${runLink(run)} data-status=${run.status} aria-current=${run.run_id === current}>
          <i class="dot" /><span class="clip">${gist(run.input) || run.run_id}</span>
          <small class="muted clip">${statusWord(run.status)} · ${run.member} · ${ago(run.created)}</small>
        </a>`)}
    </section>`;
}

function signOut() {
  for (const name of Object.keys(sessionStorage)) if (/^(\[")?retinue\./.test(name)) sessionStorage.removeItem(name);
  location.reload();
}

const Account = () => html`
  <div class="account" aria-label="Signed in as" role="group">
    <${Icon} name="agent" />
    <span><strong class="clip">${server.user_id}</strong><small class="muted">${[server.tenant, server.roles?.join(", ")].filter(Boolean).join(" · ")}</small></span>
    ${token.get() && html`<button class="quiet" onClick=${signOut}>Sign out</button>`}
  </div>`;

export function Sidebar({ address: { page, id } }) {
  const [open, setOpen] = useState(false);
  const waiting = useWaitingCount();
  return html`
    <aside class="sidebar" data-open=${open} onClick=${(event) => event.target.closest("a") && setOpen(false)}>
      <div class="brand">
        <img src="static/icon.svg" alt="" width="24" height="24" /><strong>Retinue</strong>
        <a class="button quiet to-inbox" href=${link("inbox")}>Inbox ${waiting}</a>
        <button class="quiet menu" aria-label="Menu" aria-expanded=${open} onClick=${() => setOpen(!open)}><${Icon} name=${open ? "close" : "menu"} /></button>
      </div>
      <nav aria-label="Pages">
        ${places().map((place) => place.label && html`
          <a href=${link(place.page)} aria-current=${place.page === page && !id}>
            <${Icon} name=${place.icon} />${place.label}${place.page === "inbox" && waiting}
          </a>`)}
      </nav>
      <${RecentRuns} current=${page === "runs" && id} />
      ${server.user_id && html`<${Account} />`}
      <footer>
        <a class="button quiet" href="docs">API</a>
        <button class="quiet" onClick=${showShortcuts}>Shortcuts</button>
        <button class="quiet theme" onClick=${toggleTheme} aria-label="Switch between light and dark"><${Icon} name="theme" /></button>
      </footer>
    </aside>`;
}
