// Scores from 0 to 1, as people read them.
import { html } from "../lib/html.js";

export const percent = (score) => (score == null ? "–" : `${Number((100 * score).toFixed(1))}%`);

export function change(difference) {
  if (difference == null) return "–";
  const points = Number((100 * difference).toFixed(1));
  return html`<span class="change" data-status=${points > 0 ? "completed" : points < 0 ? "failed" : "same"}>${points > 0 ? "+" : ""}${points} points</span>`;
}

/** A score, with its interval in words and as a bar. */
export function Score({ score: { score, low, high } }) {
  if (score == null) return "–";
  const bar = { "--low": low ?? score, "--high": high ?? score, "--score": score };
  return html`<span class="score"><i style=${bar} /><b>${percent(score)}</b>${low != null && html`<span class="muted">${percent(low)} to ${percent(high)}</span>`}</span>`;
}

/** `[name, score]` for each scorer, after the one for passing them all if there are several. */
export function scorersOf({ overall, scores }) {
  const each = Object.entries(scores);
  return each.length > 1 ? [["All scorers together", overall], ...each] : each;
}
