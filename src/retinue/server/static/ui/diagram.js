// A team as a tree that grows to the right, with the path that a run took through it.
import { html } from "../lib/html.js";
import { Icon } from "./icons.js";
import { statusWord } from "./parts.js";

const [WIDTH, HEIGHT, COLUMN, ROW] = [168, 50, 212, 64];
const BEND = 46; // how far a handoff's arrow swings out

/** Gives each member a place. A leader sits level with the middle of its members. */
function layOut(root) {
  const boxes = [];
  let rows = 0;
  function place(member, column) {
    const box = { member, x: column * COLUMN };
    boxes.push(box);
    box.below = member.members.map((child) => place(child, column + 1));
    box.y = box.below.length ? (box.below[0].y + box.below.at(-1).y) / 2 : rows++ * ROW;
    return box;
  }
  place(root, 0);
  return { boxes, width: Math.max(...boxes.map((box) => box.x)) + WIDTH + BEND, height: (rows - 1) * ROW + HEIGHT };
}

function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const middle = (x1 + x2) / 2;
  return html`<path class=${to.member.turns?.length ? "edge taken" : "edge"} d="M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}" />`;
}

function handoff(leader, { source, target }) {
  const [from, to] = [source, target].map((name) => leader.below.find((box) => box.member.name === name));
  if (!from || !to) return null;
  const [x, down] = [from.x + WIDTH, to.y > from.y];
  const [y1, y2] = [from.y + HEIGHT / 2 + (down ? 14 : -14), to.y + HEIGHT / 2 + (down ? 4 : -4)];
  const out = x + (down ? BEND : BEND * 0.6);
  return html`<path class="edge taken handoff" d="M${x} ${y1}C${out} ${y1} ${out} ${y2} ${x + 2} ${y2}m6 -4l-6 4l6 4" />`;
}

function Box({ member: { name, kind, description, turns, status, href }, x, y }) {
  const style = { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
  const state = turns && (turns.length ? statusWord(status) : "not called");
  return html`
    <${href ? "a" : "div"} class="member" href=${href} style=${style} title=${description} data-status=${status} data-called=${turns && turns.length > 0}>
      <${Icon} name=${kind === "agent" ? "agent" : "group"} />
      <strong class="clip">${name}</strong>
      <small class="clip">${[kind.replace("_", " "), state].filter(Boolean).join(" · ")}</small>
      ${turns?.length > 0 && html`<span class="order">${turns.slice(0, 3).join(", ")}${turns.length > 3 && ` +${turns.length - 3}`}</span>`}
    <//>`;
}

/** A member has `name`, `kind` and `members`. In a run it also has `turns`, `status`, `href` and `handoffs`. */
export function Diagram({ root }) {
  const { boxes, width, height } = layOut(root);
  return html`
    <div class="diagram" role="group" aria-label="Team" tabindex="0">
      <div style=${{ width: `${width}px`, height: `${height}px` }}>
        <svg width=${width} height=${height} aria-hidden="true">
          ${boxes.map((box) => [box.below.map((child) => edge(box, child)), box.member.handoffs?.map((hop) => handoff(box, hop))])}
        </svg>
        ${boxes.map((box) => html`<${Box} ...${box} />`)}
      </div>
    </div>`;
}
