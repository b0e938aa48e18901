// The address holds all that is needed to show a view again: `#/PAGE/ID?NAME=VALUE`.
import { query } from "./api.js";
import { useLayoutEffect, useState } from "./html.js";

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a stray %, as in an address that was cut short
  }
}

function read(hash) {
  const [, page, id, search] = hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  return { page, id: decode(id), params: Object.fromEntries(new URLSearchParams(search)) };
}

let current = read(location.hash);
let redraw = () => {};
addEventListener("hashchange", () => redraw((current = read(location.hash))));

/** For the app's root, which passes the address down. */
export function useAddress() {
  const [, setAddress] = useState(current);
  useLayoutEffect(() => void (redraw = setAddress), []);
  return current;
}

export const link = (page, id, params = {}) => `#/${page}${id ? `/${encodeURIComponent(id.toWellFormed())}` : ""}${query(params)}`;

/** With `replace`, as for each key that is typed, Back skips the address that is left. */
export function go(hash, { replace = false } = {}) {
  redraw((current = read(hash)));
  if (hash !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", hash);
}

/** This view's address with some parameters changed. Null removes one. */
export const linkWith = (changes) => link(current.page, current.id, { ...current.params, ...changes });
export const setParams = (changes, options) => go(linkWith(changes), options);
