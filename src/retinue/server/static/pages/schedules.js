// Runs that start by the clock.
import { get, parseTyped, put, remove } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import { gist, moment } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLoad } from "../lib/loading.js";
import { servedMember, server } from "../lib/server.js";
import { Button, confirm, useAction } from "../ui/actions.js";
import { Page, Problem, Section, Table } from "../ui/parts.js";

const pathOf = (id) => `v1/schedules/${encodeURIComponent(id)}`;

function NewSchedule({ taken }) {
  const [draft, setDraft] = useDraft(["schedule"]);
  const { run, error } = useAction();
  const values = { id: "", cron: "", timezone: Intl.DateTimeFormat().resolvedOptions().timeZone, input: "", ...draft };
  const member = servedMember(values.member) ?? server.members[0];
  const bound = (name) => ({ value: values[name], required: true, onInput: (event) => setDraft({ ...values, [name]: event.target.value }) });

  async function save() {
    const { id, cron, timezone, input } = values;
    const body = html`<p>There is a schedule with this name already.</p>`;
    if (taken.includes(id) && !(await confirm({ title: `Replace ${id}?`, body, yes: "Replace it", no: "Keep it" }))) return;
    await put(pathOf(id), { cron, timezone, member: member.name, input: member.input_schema ? parseTyped(input) : input });
    setDraft("");
  }
  function onSubmit(event) {
    event.preventDefault();
    run(save);
  }
  return html`
    <form class="fields" onSubmit=${onSubmit}>
      <label>Name <input ...${bound("id")} /></label>
      <label>Member <select ...${bound("member")} value=${member.name}>${server.members.map(({ name }) => html`<option value=${name}>${name}</option>`)}</select></label>
      <label>Cron line <input placeholder="0 9 * * 1-5" ...${bound("cron")} /></label>
      <label>Time zone <input ...${bound("timezone")} /></label>
      <label class="across">${member.input_schema ? "Input, as JSON" : "Input"} <textarea ...${bound("input")} /></label>
      <div class="across stack"><${Problem} error=${error} /><div><button class="primary">Add the schedule</button></div></div>
    </form>`;
}

export function SchedulesPage() {
  const { data, error } = useLoad((signal) => get("v1/schedules", {}, signal), []);
  const action = useAction();
  async function erase({ id }) {
    const body = html`<p>It starts no more runs. Those that it has started stay.</p>`;
    if (await confirm({ title: `Delete ${id}?`, body, yes: "Delete the schedule", no: "Keep it" })) await remove(pathOf(id));
  }
  const columns = [
    ["Name", ({ id, input }) => html`${id} <span class="muted">${gist(input)}</span>`, "main"],
    ["Member", ({ member }) => member],
    ["When", ({ cron, timezone }) => html`<code>${cron}</code> ${timezone}`, "whole"],
    ["Next run", ({ next_time }) => (next_time ? moment(next_time) : "never"), "whole"],
    ["Remove", (schedule) => html`<${Button} onPress=${() => action.run(() => erase(schedule))}>Delete<//>`, "number bare"],
  ];
  return html`
    <${Page} title="Schedules" wide>
      <${Problem} error=${error ?? action.error} />
      ${data?.schedules.length === 0 && html`<p class="empty">Nothing is scheduled.</p>`}
      ${data?.schedules.length > 0 && html`<${Table} label="Schedules" columns=${columns} rows=${data.schedules} rowKey=${({ id }) => id} />`}
      ${data && server.members.length > 0 && html`<${Section} title="New schedule"><${NewSchedule} taken=${data.schedules.map(({ id }) => id)} /><//>`}
    <//>`;
}
