// Choosing a member, and starting a conversation with it.
import { go, setParams } from "../lib/address.js";
import { saveDraft } from "../lib/drafts.js";
import { html } from "../lib/html.js";
import { conversationLink } from "../lib/runs.js";
import { servedMember, server } from "../lib/server.js";
import { startConversation } from "../lib/turns.js";
import { Composer } from "../ui/composer.js";
import { Diagram } from "../ui/diagram.js";
import { Section, useTitle } from "../ui/parts.js";
import { Block } from "../ui/values.js";

export function StartPage({ params }) {
  const member = params.member ? servedMember(params.member) : server.members[0];
  useTitle(member?.name ?? "New conversation");

  async function send(text) {
    const from = location.hash;
    const run = await startConversation(member, text);
    return (typedSince) => {
      if (location.hash !== from) return;
      saveDraft(["start"], null);
      saveDraft(["conversation", run.session_id], typedSince);
      go(conversationLink(run));
    };
  }
  return html`
    <div class="page welcome">
      <div class="title">
        <h1>${member?.name ?? "Choose a member"}</h1>
        ${(server.members.length > 1 || !member) && html`
          <select aria-label="Member" value=${member?.name ?? ""} onChange=${(event) => setParams({ member: event.target.value })}>
            ${server.members.map(({ name }) => html`<option value=${name}>${name}</option>`)}
          </select>`}
      </div>
      <p class="muted">${member ? member.description || "Start a conversation, and watch it work." : `This server has no member named ${params.member}.`}</p>
      ${member && html`<${Composer} draft=${["start"]} placeholder=${member.input_schema ? "The input, as JSON" : `Ask ${member.name}…`} send=${send} focused />`}
      ${member?.input_schema && html`<${Section} title="Input schema"><${Block} value=${member.input_schema} /><//>`}
      ${member?.members.length > 0 && html`<${Section} title="Team"><${Diagram} root=${member} /><//>`}
    </div>`;
}
