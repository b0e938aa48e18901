// The controls that answer each kind of request.
// Each takes the `request`, a `draft` as from useDraft, whether it is `off`, and `answer(word, makeValue)`.
import { parseTyped } from "../lib/api.js";
import { html, useState } from "../lib/html.js";
import { Button, confirm } from "../ui/actions.js";

function Field({ label, draft: [text, setText], locked, onEnter }) {
  const onKeyDown = (event) => event.key === "Enter" && !event.repeat && !event.isComposing && onEnter?.();
  return html`<input aria-label=${label} placeholder=${label} value=${text} readonly=${locked}
    onInput=${(event) => setText(event.target.value)} onKeyDown=${onKeyDown} />`;
}

function Approval({ draft, locked, off, answer }) {
  const [reason] = draft;
  return html`
    <div class="controls">
      <${Field} label="Reason, if you deny" draft=${draft} locked=${locked} />
      <${Button} off=${off} onPress=${() => answer("denied", () => (reason ? { deny: reason } : false))}>Deny<//>
      <${Button} off=${off} class="primary" onPress=${() => answer("approved", () => true)}>Approve<//>
    </div>`;
}

function Question({ draft, locked, off, answer }) {
  const [reply] = draft;
  const send = () => reply.trim() && answer("answered", () => reply);
  return html`
    <div class="controls">
      <${Field} label="Your answer" draft=${draft} locked=${locked} onEnter=${send} />
      <${Button} off=${off || !reply.trim()} class="primary" onPress=${send}>Answer<//>
    </div>`;
}

function InDoubt({ request, draft, locked, off, answer }) {
  const [result] = draft;
  const [isJson, setJson] = useState(false);
  const send = () => result.trim() && answer("answered", () => ({ outcome: isJson ? parseTyped(result) : result }));
  const runAgain = async () => {
    const body = html`<p>If the first call did take effect, its effect will happen twice.</p>`;
    if (await confirm({ title: `Run ${request.tool} again?`, body, yes: "Run it again", no: "Go back" })) answer("run again", () => true);
  };
  return html`
    <div class="controls">
      <${Field} label="The result that it had" draft=${draft} locked=${locked} onEnter=${send} />
      <label><input type="checkbox" checked=${isJson} onChange=${(event) => setJson(event.target.checked)} /> JSON</label>
      <${Button} off=${off || !result.trim()} class="primary" onPress=${send}>Use this result<//>
    </div>
    <div class="controls">
      <${Button} off=${off} onPress=${() => answer("left unknown", () => false)}>Leave unknown<//>
      <${Button} off=${off} onPress=${runAgain}>Run again…<//>
    </div>`;
}

export const FORMS = { approval: Approval, question: Question, in_doubt: InDoubt };
