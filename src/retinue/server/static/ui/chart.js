// A plot of stacked columns. The table beside it gives the same figures in words.
import { html } from "../lib/html.js";

export const SERIES = 6; // colours in the style sheet; the last is for all the rest

/** A round number, no less than `value`, for the top of the axis. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 4, 6, 8, 10].map((factor) => factor * power).find((top) => top >= value);
}

export const Swatch = ({ series }) => html`<i class="swatch" data-series=${Math.min(series, SERIES - 1)} />`;

/** `columns` holds `{label, parts}`, where `parts` has a number for each series. `format` words a number. */
export function Columns({ title, columns, format }) {
  const totals = columns.map(({ parts }) => parts.reduce((sum, part) => sum + part, 0));
  const top = ceiling(Math.max(...totals));
  const labelled = new Set([0, columns.length >> 1, columns.length - 1]);
  return html`
    <figure class="chart" role="group" aria-label=${title}>
      <div class="levels" aria-hidden="true">${[top, top / 2, 0].map((level) => html`<span>${format(level)}</span>`)}</div>
      <div class="columns">
        ${columns.map(({ label, parts }, index) => html`
          <div role="img" title="${label}: ${format(totals[index])}">
            ${parts.map((part, series) => part > 0 && html`<i data-series=${Math.min(series, SERIES - 1)} style=${{ height: `${(100 * part) / top}%` }} />`)}
          </div>`)}
      </div>
      <div class="labels" aria-hidden="true">${[...labelled].map((index) => html`<span>${columns[index].label}</span>`)}</div>
    </figure>`;
}
