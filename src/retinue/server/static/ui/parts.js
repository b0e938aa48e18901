// Small pieces that every view uses.
import { linkWith } from "../lib/address.js";
import { visible } from "../lib/characters.js";
import { html, useEffect } from "../lib/html.js";

const STATUS_WORDS = { paused: "waiting", unknown: "outcome unknown" };
export const statusWord = (status) => STATUS_WORDS[status] ?? status;

export const Badge = ({ status, children }) =>
  html`<span class="badge" data-status=${status}><i class="dot" />${children ?? statusWord(status)}</span>`;

/** `pairs` holds `[name, value]`, or a false value for a row to leave out. */
export const Facts = ({ pairs, style = "facts" }) => html`
  <dl class=${style}>${pairs.filter(Boolean).map(([name, value], row) => html`<div key=${row}><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;

export const Section = ({ title, children }) => html`<section class="section"><h3>${title}</h3>${children}</section>`;

export const Problem = ({ error }) => error && html`<p class="problem" role="alert">${error.message}</p>`;

export function useTitle(title) {
  useEffect(() => void (document.title = `${visible(title)} · Retinue`), [title]);
}

export function Page({ title, lead, wide, children }) {
  useTitle(title);
  return html`<div class=${wide ? "page wide" : "page"}><h1>${title}</h1>${lead && html`<p class="muted">${lead}</p>`}${children}</div>`;
}

/** Links that set the address's `param`. `choices` maps its values to their labels. */
export const Tabs = ({ label, param, choices, chosen }) => html`
  <nav class="tabs" aria-label=${label}>
    ${Object.entries(choices).map(([value, text]) => html`<a href=${linkWith({ [param]: value })} aria-current=${value === chosen}>${text}</a>`)}
  </nav>`;

/** `columns` holds `[heading, cell, style]`, where `cell` takes a row. On a phone, rows become cards. */
export const Table = ({ label, columns, rows, rowKey }) => html`
  <table class="table" aria-label=${label}>
    <thead><tr>${columns.map(([heading, , style]) => html`<th class=${style}>${heading}</th>`)}</tr></thead>
    <tbody>
      ${rows.map((row) => html`
        <tr key=${rowKey(row)}>${columns.map(([heading, cell, style]) => html`<td class=${style} data-heading=${heading}>${cell(row)}</td>`)}</tr>`)}
    </tbody>
  </table>`;
