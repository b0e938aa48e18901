// Markdown, drawn from the parser's tokens and never from HTML. Markup stays text, and no image is fetched.
import { html, useMemo } from "../lib/html.js";
import { Lexer } from "../vendor/marked.js";
import { useHeldWhileSelected } from "./selection.js";

const LONGEST = 20000; // parsing can take quadratic time, so longer text is shown as it is
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" };
const STORED_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;

const decoded = (text) => text.replace(/&(amp|lt|gt|quot|apos|nbsp);/g, (_, name) => ENTITIES[name]);
const all = (tokens) => tokens.map((token) => (DRAW[token.type] ?? asTyped)(token));
const asTyped = (token) => token.raw;
const inside = (tag) => (token) => html`<${tag}>${all(token.tokens)}<//>`;
const cells = (tag, row) => html`<tr>${row.map((cell) => html`<${tag} style=${{ textAlign: cell.align }}>${all(cell.tokens)}<//>`)}</tr>`;

function anchor({ href, raw }, content) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return raw;
  return html`<a href=${href} title=${href} target="_blank" rel="noopener noreferrer">${content}</a>`;
}

const DRAW = {
  space: () => null,
  def: () => null,
  paragraph: ({ tokens }) => html`<p dir="auto">${all(tokens)}</p>`,
  blockquote: inside("blockquote"),
  list_item: inside("li"),
  strong: inside("strong"),
  em: inside("em"),
  del: inside("del"),
  heading: ({ depth, tokens }) => html`<p class="heading" data-depth=${depth}>${all(tokens)}</p>`,
  text: ({ tokens, text }) => (tokens ? all(tokens) : decoded(text)),
  escape: ({ text }) => text,
  html: ({ block, raw }) => (block ? html`<p class="as-typed">${raw.trimEnd()}</p>` : raw),
  checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  br: () => html`<br />`,
  hr: () => html`<hr />`,
  codespan: ({ text }) => html`<code>${text}</code>`,
  code: ({ text }) => html`<pre class="block code">${text}</pre>`,
  list: ({ ordered, start, items }) => (ordered ? html`<ol start=${start}>${all(items)}</ol>` : html`<ul>${all(items)}</ul>`),
  table: ({ header, rows }) => html`<table><thead>${cells("th", header)}</thead><tbody>${rows.map((row) => cells("td", row))}</tbody></table>`,
  link: (token) => anchor(token, all(token.tokens)),
  // Fetching an image would tell its host who is reading, and whatever a model was tricked into putting in the URL.
  image: (token) => (STORED_IMAGE.test(token.href) ? html`<img src=${token.href} alt=${token.text} />` : anchor(token, `Image: ${token.text || token.href}`)),
};

function draw(text) {
  try {
    if (text.length <= LONGEST) return all(Lexer.lex(text, { gfm: true, breaks: true }));
  } catch {
    // Nested too deeply to parse.
  }
  return html`<p class="as-typed">${text}</p>`;
}

export function Markdown({ text }) {
  const [element, shown] = useHeldWhileSelected(text);
  return html`<div class="markdown" ref=${element}>${useMemo(() => draw(shown), [shown])}</div>`;
}
