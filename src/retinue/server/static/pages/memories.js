// What agents remember about a user, to read, correct and delete.
import { setParams } from "../lib/address.js";
import { get, patch, query, remove } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import { ago } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useLoad } from "../lib/loading.js";
import { runLink } from "../lib/runs.js";
import { server } from "../lib/server.js";
import { Button, confirm, useAction } from "../ui/actions.js";
import { Page, Problem } from "../ui/parts.js";

function Memory({ memory }) {
  const [draft, setDraft] = useDraft(["memory", memory.user_id, memory.id]);
  const [editing, setEditing] = useState(Boolean(draft));
  const { run, busy, error } = useAction();
  const path = `v1/memories/${encodeURIComponent(memory.id)}${query({ user_id: memory.user_id })}`;
  const edit = (text) => {
    setDraft(text);
    setEditing(Boolean(text));
  };
  const save = () => run(() => patch(path, { text: draft }).then(() => edit("")));
  const forget = () =>
    run(async () => {
      const body = html`<p class="block">${memory.text}</p>`;
      if (await confirm({ title: "Forget this?", body, yes: "Forget it", no: "Keep it" })) await remove(path);
    });
  return html`
    <article class="card">
      ${editing
        ? html`<textarea aria-label="The memory" value=${draft} onInput=${(event) => setDraft(event.target.value)} />`
        : html`<p class="as-typed" dir="auto">${memory.text}</p>`}
      <div class="controls">
        <span class="muted grow">${ago(memory.updated)}</span>
        ${memory.run_id && html`<a class="button" href=${runLink(memory)}>Its run</a>`}
        ${editing
          ? html`<${Button} onPress=${() => edit("")}>Discard<//><${Button} class="primary" off=${Boolean(busy) || !draft.trim()} onPress=${save}>Save<//>`
          : html`<${Button} onPress=${() => edit(memory.text)}>Correct<//><${Button} onPress=${forget}>Forget<//>`}
      </div>
      <${Problem} error=${error} />
    </article>`;
}

function Memories({ user, find }) {
  const { data, error } = useLoad((signal) => get("v1/memories", { user_id: user }, signal), []);
  const shown = data?.memories.filter((memory) => memory.text.toLowerCase().includes(find.toLowerCase()));
  return html`
    <${Problem} error=${error} />
    ${shown?.length === 0 && html`<p class="empty">${find ? "No memory matches." : `Nothing is remembered about ${user}.`}</p>`}
    ${shown?.map((memory) => html`<${Memory} key=${memory.id} memory=${memory} />`)}`;
}

export function MemoriesPage({ params: { user: chosen, find = "" } }) {
  const user = (server.admin && chosen) || server.user_id;
  const field = (name, label, value) => html`
    <input type="search" aria-label=${label} placeholder=${label} value=${value} onInput=${(event) => setParams({ [name]: event.target.value }, { replace: true })} />`;
  return html`
    <${Page} title="Memories" lead="What agents remember about a user from one conversation to the next.">
      <div class="controls">${server.admin && field("user", "User id", chosen ?? "")}${field("find", "Find a memory", find)}</div>
      ${user ? html`<${Memories} key=${user} user=${user} find=${find} />` : html`<p class="empty">Enter a user's id to see their memories.</p>`}
    <//>`;
}
