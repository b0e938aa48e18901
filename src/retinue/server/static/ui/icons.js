import { html } from "../lib/html.js";

const PATHS = {
  agent: "M8 7.5a2.5 2.5 0 1 0 0-5 2.5 2.5 0 0 0 0 5ZM3 13.5c.4-2.4 2.4-3.7 5-3.7s4.6 1.3 5 3.7",
  group: "M6 2h4v3.5H6ZM1.5 10.5h4V14h-4ZM10.5 10.5h4V14h-4ZM8 5.5V8M3.5 10.5V8h9v2.5",
  model: "M8 1.8 9.6 6.4 14.2 8 9.6 9.6 8 14.2 6.4 9.6 1.8 8 6.4 6.4Z",
  tool: "M5.5 4.5 2 8l3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
  step: "M3.5 3.5h9v9h-9Z",
  request: "M6 3.5v9M10 3.5v9",
  handoff: "M2.5 8h11M9.5 4l4 4-4 4",
  message: "M2.5 3h11v8h-6l-3 2.5V11h-2Z",
  note: "M4 2h8v12H4ZM6.5 5.5h3M6.5 8h3",
  alert: "M8 2 14.5 13.5h-13ZM8 6.5v3M8 11.5v.1",
  chevron: "m6 4 4 4-4 4",
  close: "m4 4 8 8M12 4l-8 8",
  plus: "M8 3v10M3 8h10",
  inbox: "M2 9l1.8-6h8.4L14 9v4H2ZM2 9h3.5l1 1.8h3l1-1.8H14",
  list: "M5.5 4h8M5.5 8h8M5.5 12h8M2.5 4v.1M2.5 8v.1M2.5 12v.1",
  chart: "M3.5 13.5v-5M8 13.5v-11M12.5 13.5v-8",
  clock: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2ZM8 4.5V8l2.5 1.5",
  memory: "M4 2h8v12l-4-3-4 3Z",
  check: "m3 8.5 3.2 3L13 4.5",
  good: "M5 7l2.5-5c1.3 0 2 1 1.7 2.2L8.8 6.3h3.7c1 0 1.6.8 1.4 1.7l-1 4.3c-.2.7-.7 1.2-1.5 1.2H5ZM2 7h3v6.5H2Z",
  bad: "M5 9l2.5 5c1.3 0 2-1 1.7-2.2L8.8 9.7h3.7c1 0 1.6-.8 1.4-1.7l-1-4.3c-.2-.7-.7-1.2-1.5-1.2H5ZM2 9h3V2.5H2Z",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2ZM8 2v12M8 5.5l3-2.5M8 9l5-4M8 12.5l6-4.5",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  send: "M8 13V3M3.5 7.5 8 3l4.5 4.5",
};

export const Icon = ({ name }) => html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
