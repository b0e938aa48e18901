// Buttons and dialogs for things that cannot be taken back.
import { html, render, useRef, useState } from "../lib/html.js";

/** `run(work)` runs one piece of work at a time, and keeps its error to be shown. */
export function useAction() {
  const [state, setState] = useState({});
  const working = useRef(false); // state changes only at the next redraw, which a second click can beat
  async function run(work) {
    if (working.current) return;
    working.current = true;
    setState({ busy: true });
    try {
      await work();
      setState({});
    } catch (error) {
      setState({ error });
    } finally {
      working.current = false;
    }
  }
  return { ...state, run };
}

/**
 * Ignores the second click of a double click and a key that is held down, as either may have been meant for what was
 * here before. While it is `off` it can still hold the focus, which a disabled button would drop.
 */
export function Button({ onPress, off = false, children, ...attributes }) {
  const onClick = (event) => off || event.detail > 1 || onPress();
  const onKeyDown = (event) => event.repeat && event.key === "Enter" && event.preventDefault();
  return html`<button type="button" aria-disabled=${off} onClick=${onClick} onKeyDown=${onKeyDown} ...${attributes}>${children}</button>`;
}

/** Shows `content(close)` in a modal dialog. Resolves to what `close` was given, or to undefined after Esc. */
export function showDialog(title, content) {
  const dialog = document.body.appendChild(Object.assign(document.createElement("dialog"), { ariaLabel: title }));
  return new Promise((resolve) => {
    const close = (value) => {
      resolve(value);
      dialog.close();
    };
    // Back must not leave a question about one run over the page of another.
    const dismiss = () => close();
    addEventListener("hashchange", dismiss);
    dialog.addEventListener("close", () => {
      resolve();
      removeEventListener("hashchange", dismiss);
      render(null, dialog);
      dialog.remove();
    });
    render(html`<h2>${title}</h2>${content(close)}`, dialog);
    dialog.showModal();
  });
}

/** Resolves to whether the person chose `yes`. The harmless choice has the focus. */
export const confirm = ({ title, body, yes, no, style = "danger" }) =>
  showDialog(title, (close) => html`
    <div class="stack">${body}</div>
    <div class="buttons">
      <${Button} autofocus onPress=${() => close(false)}>${no}<//>
      <${Button} class=${style} onPress=${() => close(true)}>${yes}<//>
    </div>`);
