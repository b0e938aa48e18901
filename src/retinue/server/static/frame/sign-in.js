// Asks for a token. The address is left alone, so signing in leads back to the same view.
import { token } from "../lib/api.js";
import { html, useLayoutEffect, useRef } from "../lib/html.js";

export function SignIn({ onSubmit }) {
  const field = useRef();
  useLayoutEffect(() => field.current.focus(), []);
  function submit(event) {
    event.preventDefault();
    token.set(field.current.value.trim());
    onSubmit();
  }
  return html`
    <main><form class="page sign-in" onSubmit=${submit}>
      <img src="static/icon.svg" alt="" width="36" height="36" />
      <h1>Sign in</h1>
      ${token.get() && html`<p class="problem" role="alert">The server refused that token.</p>`}
      <p class="muted">Enter the token that you were given. It is kept in this tab only.</p>
      <input ref=${field} type="password" required pattern="\\s*[!-~]+\\s*" aria-label="Token" placeholder="Token" />
      <button class="primary">Sign in</button>
      <p class="muted">If you sign in to this site somewhere else, do that and then reload this page.</p>
    </form></main>`;
}
