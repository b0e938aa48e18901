// The box in which a person writes a message.
import { useDraft } from "../lib/drafts.js";
import { html, useLayoutEffect, useRef } from "../lib/html.js";
import { Button, useAction } from "./actions.js";
import { Icon } from "./icons.js";
import { Problem } from "./parts.js";

/** `draft` names where its text is kept. With an `obstacle`, a person can write but not send. */
export function Composer({ draft, placeholder, send, obstacle, focused }) {
  const [text, setText] = useDraft(draft);
  const { run, busy, error } = useAction();
  const field = useRef();
  useLayoutEffect(() => void (focused && field.current.focus({ preventScroll: true })), []);

  function submit() {
    const box = field.current;
    const sent = box.value;
    box.focus();
    if (obstacle || !sent.trim()) return;
    run(async () => {
      const afterwards = await send(sent);
      const rest = box.value.startsWith(sent) ? box.value.slice(sent.length) : box.value; // typed in the meantime
      setText(rest);
      afterwards?.(rest);
    });
  }

  function onKeyDown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  }

  return html`
    <div class="composer">
      <${Problem} error=${error} />
      ${obstacle && html`<p class="muted">${obstacle}</p>`}
      <div class="box">
        <textarea ref=${field} rows="1" aria-label="Message" placeholder=${placeholder} value=${text}
          onInput=${(event) => setText(event.target.value)} onKeyDown=${onKeyDown} />
        <${Button} class="primary" aria-label="Send" off=${Boolean(busy || obstacle)} onPress=${submit}><${Icon} name="send" /><//>
      </div>
    </div>`;
}
