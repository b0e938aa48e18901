// Templates. A string only ever becomes a text node, so nothing that a model, a tool or a user says is markup.
import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";
import { visible } from "./characters.js";

export { createContext, render } from "../vendor/preact.js";
export * from "../vendor/preact-hooks.js";

// Every text on the page passes through here, so no view can forget to name its control characters.
const named = (child) => (typeof child === "string" ? visible(child) : Array.isArray(child) ? child.map(named) : child);

export const html = htm.bind((type, props, ...children) => h(type, props, ...children.map(named)));
