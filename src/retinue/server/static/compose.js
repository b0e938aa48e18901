// The chat box, and the page that starts a run with it.
import { changed, parse, post, runLink } from "./api.js";
import { action, el, fill, icon } from "./dom.js";
import { whyNot } from "./requests.js";

export function composer(placeholder, send) {
  const field = el("textarea", { rows: 1, placeholder, "aria-label": "Message" });
  const submit = action(async () => {
    if (!field.value.trim()) return;
    await send(field.value);
    field.value = "";
  });
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
  });
  return el("form.composer", { onsubmit: submit }, field, el("button.primary", { "aria-label": "Send" }, icon("send")));
}

export async function startRun(info, text, sessionId) {
  const input = info.member.input_schema ? parseInput(text) : text;
  const run = await post("v1/runs", { input, session_id: sessionId });
  location.hash = runLink(run.run_id);
  changed();
}

function parseInput(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`This member takes JSON. ${error.message}`);
  }
}

const roster = (member) =>
  el(
    "li",
    el("div", icon(member.members.length ? "group" : "agent"), el("strong", member.name), el("span.muted.clip", member.description)),
    member.members.length > 0 && el("ul", member.members.map(roster)),
  );

const randomId = () => [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

export function newRunView(main, info) {
  const { member } = info;
  if (!member) return fill(main, el("div.page.welcome", el("h1", "Choose a run to inspect"), el("p.muted", whyNot(info))));
  const box = composer(member.input_schema ? "The input, as JSON" : `Ask ${member.name}…`, (text) =>
    startRun(info, text, `chat-${randomId()}`),
  );
  const page = el(
    "div.page.welcome",
    el("h1", member.name),
    el("p.muted", member.description || "Start a run, and watch it work."),
    box,
    member.input_schema && [el("h3", "Input schema"), el("div.block.code", JSON.stringify(member.input_schema, null, 2))],
    member.members.length > 0 && [el("h3", "Members"), el("ul.roster", member.members.map(roster))],
  );
  fill(main, page);
  box.elements[0].focus();
}
