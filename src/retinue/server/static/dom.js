// Builds elements. Strings only ever become text nodes, so nothing that a model or a tool says is markup.

/** `el("button.primary", {onclick}, "Save")`. Children that are null or false are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (name === "style") Object.assign(element.style, value);
      else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
    }
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

const shown = new WeakMap();

/** Rebuilds an element only when `state` has changed, so that a poll takes away no focus or selection. */
export function refill(element, state, build) {
  const key = JSON.stringify(state);
  if (shown.get(element) === key) return;
  shown.set(element, key);
  fill(element, build());
}

const ICONS = {
  agent: "M8 7.5a2.5 2.5 0 1 0 0-5 2.5 2.5 0 0 0 0 5ZM3 13.5c.4-2.4 2.4-3.7 5-3.7s4.6 1.3 5 3.7",
  group: "M6 2h4v3.5H6ZM1.5 10.5h4V14h-4ZM10.5 10.5h4V14h-4ZM8 5.5V8M3.5 10.5V8h9v2.5",
  model: "M8 1.8 9.6 6.4 14.2 8 9.6 9.6 8 14.2 6.4 9.6 1.8 8 6.4 6.4Z",
  tool: "M5.5 4.5 2 8l3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
  step: "M3.5 3.5h9v9h-9Z",
  request: "M6 3.5v9M10 3.5v9",
  handoff: "M2.5 8h11M9.5 4l4 4-4 4",
  note: "M2.5 3h11v8h-6l-3 2.5V11h-2Z",
  alert: "M8 2 14.5 13.5h-13ZM8 6.5v3M8 11.5v.1",
  chevron: "m6 4 4 4-4 4",
  plus: "M8 3v10M3 8h10",
  inbox: "M2 9l1.8-6h8.4L14 9v4H2ZM2 9h3.5l1 1.8h3l1-1.8H14",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2ZM8 2v12M8 5.5l3-2.5M8 9l5-4M8 12.5l6-4.5",
  send: "M8 13V3M3.5 7.5 8 3l4.5 4.5",
};

export function icon(name) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = create("svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(create("path")).setAttribute("d", ICONS[name]);
  return svg;
}

export const badge = (status) => el("span.badge", { "data-status": status }, el("i.dot"), status);

let toastTimer;

export function toast(message) {
  const element = document.getElementById("toast");
  element.textContent = message;
  element.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), 8000);
}

/** An event handler that runs one at a time and shows its error. */
export function action(work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await work(event);
    } catch (error) {
      if (error.name !== "AbortError") toast(error.message);
    } finally {
      busy = false;
    }
  };
}

/** Shows a modal form. Resolves to whether it was submitted. */
export function dialog(title, submit, ...content) {
  const cancel = el("button", { type: "button", onclick: () => box.close() }, "Close");
  const buttons = el("div.buttons", cancel, submit && el("button.primary", { value: "ok" }, submit));
  const box = el("dialog", { "aria-label": title }, el("form", { method: "dialog" }, el("h2", title), content, buttons));
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) =>
    box.addEventListener("close", () => {
      box.remove();
      resolve(box.returnValue === "ok");
    }),
  );
}
