// What a person has typed outlasts a redraw, a reload, another page and a new sign-in. It goes with the tab.
import { useState } from "./html.js";
import { server } from "./server.js";

const slot = (name) => JSON.stringify(["retinue.draft", location.pathname, server.tenant, server.user_id, name]);

export const readDraft = (name) => JSON.parse(sessionStorage.getItem(slot(name)));

export function saveDraft(name, value) {
  sessionStorage.removeItem(slot(name));
  try {
    if (value) sessionStorage.setItem(slot(name), JSON.stringify(value));
  } catch {
    // Storage is full. The text is still in its field.
  }
}

/** Like `useState("")`. A component whose `name` changes must be given a new key. */
export function useDraft(name) {
  const [text, setText] = useState(() => readDraft(name) ?? "");
  const keep = (value) => {
    setText(value);
    saveDraft(name, value);
  };
  return [text, keep];
}
