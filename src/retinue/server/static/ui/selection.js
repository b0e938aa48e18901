import { useEffect, useRef, useState } from "../lib/html.js";

const isSelected = (element) => Boolean(element) && !getSelection().isCollapsed && getSelection().containsNode(element, true);

/**
 * `[ref, shown]`. `shown` follows `value`, except while text in the ref's element is selected: a browser drops the
 * selection when its text changes, so a reply could not be copied as it streams.
 */
export function useHeldWhileSelected(value) {
  const element = useRef();
  const shown = useRef(value);
  const [, redraw] = useState();
  if (shown.current !== value && !isSelected(element.current)) shown.current = value;
  const held = shown.current !== value;
  useEffect(() => {
    if (!held) return;
    document.addEventListener("selectionchange", redraw);
    redraw({}); // the selection may have gone already
    return () => document.removeEventListener("selectionchange", redraw);
  }, [held]);
  return [element, shown.current];
}
