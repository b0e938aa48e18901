// Values from a run: text, JSON, files and a call's arguments.
import { exact } from "../lib/characters.js";
import { asMessage, count, fileLabel, filesNamed, literal, pretty } from "../lib/format.js";
import { html, useMemo, useState } from "../lib/html.js";
import { Markdown } from "./markdown.js";
import { Facts } from "./parts.js";
import { useHeldWhileSelected } from "./selection.js";

const LONG_TEXT = 20000;
const IMAGE = /^image\/(png|jpeg|gif|webp)$/;

/** A value as it is, with the tail of a very long one behind a button. */
export function Block({ value }) {
  const [element, shown] = useHeldWhileSelected(value);
  const [whole, setWhole] = useState(false);
  const files = [];
  const text = pretty(filesNamed(shown, files));
  const cut = !whole && text.length > LONG_TEXT;
  return html`
    <div ref=${element} class=${typeof shown === "string" ? "block" : "block code"}>
      ${cut ? `${text.slice(0, LONG_TEXT)}…\n` : text}
      ${cut && html`<button onClick=${() => setWhole(true)}>Show all ${count(text.length)} characters</button>`}
    </div>
    <${Files} files=${files.filter(isImage)} />`;
}

const isImage = (file) => Boolean(file.data) && IMAGE.test(file.media_type);

function File({ file }) {
  const source = useMemo(() => isImage(file) && `data:${file.media_type};base64,${file.data.replaceAll("-", "+").replaceAll("_", "/")}`, [file.data]);
  return source ? html`<img src=${source} alt=${fileLabel(file)} title=${fileLabel(file)} />` : html`<span class="chip">${fileLabel(file)}</span>`;
}

/** Stored images are shown. Other files, and those that are only a URL, are named. */
export const Files = ({ files }) => files?.length > 0 && html`<div class="files">${files.map((file) => html`<${File} file=${file} />`)}</div>`;

/** An input or an output, for reading. What a person typed is `plain`, and not Markdown. */
export function Content({ value, plain }) {
  const message = asMessage(value);
  if (!message) return html`<${Block} value=${value} />`;
  const text = plain ? html`<p class="as-typed" dir="auto">${message.text}</p>` : html`<${Markdown} text=${message.text} />`;
  return html`${message.text && text}<${Files} files=${message.files} />`;
}

/** Each argument whole and in a box of its own, so that none can hide or reorder another. */
export function Arguments({ values }) {
  const pairs = Object.entries(values ?? {}).map(([name, value]) => [exact(name), literal(value)]);
  return pairs.length ? html`<${Facts} style="arguments" pairs=${pairs} />` : html`<p class="muted">No arguments.</p>`;
}
