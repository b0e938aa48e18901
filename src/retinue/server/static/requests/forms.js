// The controls that answer each kind of request.
// Each takes the `request`, a `draft` as from useDraft, whether it is `off`, and `answer(word, makeValue)`.
import { parseTyped } from "../lib/api.js";
import { escaped } from "../lib/characters.js";
import { html, useState } from "../lib/html.js";
import { Button, confirm } from "../ui/actions.js";

function Field({ label, draft: [text, setText], locked, onEnter }) {
  const onKeyDown = (event) => event.key === "Enter" && !event.repeat && !event.isComposing && onEnter?.();
  return html`<input aria-label=${label} placeholder=${label} value=${text} readonly=${locked}
    onInput=${(event) => setText(event.target.value)} onKeyDown=${onKeyDown} />`;
}

function readArguments(text) {
  const values = parseTyped(text);
  if (typeof values !== "object" || values === null || Array.isArray(values)) throw new Error("The arguments must be a JSON object, in braces.");
  return values;
}

function Approval({ request, draft, changes: [changed, setChanged], locked, off, answer }) {
  const [reason] = draft;
  const [editing, setEditing] = useState(Boolean(changed));
  const toggle = () => {
    setChanged(editing ? "" : escaped(JSON.stringify(request.arguments, null, 2)));
    setEditing(!editing);
  };
  const approve = () => (editing ? answer("changed", () => ({ arguments: readArguments(changed) })) : answer("approved", () => true));
  return html`
    ${editing && html`<textarea aria-label="Changed arguments" spellcheck=${false} value=${changed} readonly=${locked} onInput=${(event) => setChanged(event.target.value)} />`}
    <div class="controls">
      <${Field} label="Reason, if you deny" draft=${draft} locked=${locked} />
      <${Button} off=${off} onPress=${() => answer("denied", () => (reason ? { deny: reason } : false))}>Deny<//>
      ${Object.keys(request.arguments ?? {}).length > 0 && html`<${Button} off=${off} onPress=${toggle}>${editing ? "Discard changes" : "Change…"}<//>`}
      <${Button} off=${off} class="primary" onPress=${approve}>${editing ? "Approve as changed" : "Approve"}<//>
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

/** A field for text or JSON, and the button that sends it. */
function ValueField({ label, verb, draft, locked, off, optional, onSend }) {
  const [text] = draft;
  const [isJson, setJson] = useState(false);
  const ready = optional || text.trim();
  const send = () => ready && onSend(() => (isJson ? parseTyped(text) : text || null));
  return html`
    <div class="controls">
      <${Field} label=${label} draft=${draft} locked=${locked} onEnter=${() => text && send()} />
      <label><input type="checkbox" checked=${isJson} onChange=${(event) => setJson(event.target.checked)} /> JSON</label>
      <${Button} off=${off || !ready} class="primary" onPress=${send}>${verb}<//>
    </div>`;
}

const Signal = (form) => html`<${ValueField} ...${form} label="Its value, if it has one" verb="Send the signal" optional onSend=${(read) => form.answer("sent", read)} />`;

/** A request with a `question` is from a fork, in which no tool can run. */
function InDoubt({ request, draft, locked, off, answer }) {
  const send = (read) => answer("answered", () => ({ outcome: read() }));
  const runAgain = async () => {
    const body = html`<p>If the first call did take effect, its effect will happen twice.</p>`;
    if (await confirm({ title: `Run ${request.tool} again?`, body, yes: "Run it again", no: "Go back" })) answer("run again", () => true);
  };
  return html`
    <${ValueField} ...${{ draft, locked, off }} label="The result that it had" verb="Use this result" onSend=${send} />
    <div class="controls">
      <${Button} off=${off} onPress=${() => answer("left unknown", () => false)}>Leave unknown<//>
      ${!request.question && html`<${Button} off=${off} onPress=${runAgain}>Run again…<//>`}
    </div>`;
}

export const FORMS = { approval: Approval, question: Question, in_doubt: InDoubt, signal: Signal };
