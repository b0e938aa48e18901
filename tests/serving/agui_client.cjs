// Plays turns against a server with the real AG-UI client, and prints what the client made of each.
const { HttpAgent, buildResumeArray } = require("@ag-ui/client");

async function main(url, turns) {
  const agent = new HttpAgent({ url, threadId: "thread-1", headers: { Authorization: "Bearer token-of-ada" } });
  const reports = [];
  for (const turn of turns) {
    if (turn.post) {
      // Someone else acts on the thread's run, as in the inspector.
      const api = (path, options) => fetch(new URL(`v1/runs${path}`, url), { headers: agent.headers, ...options });
      const [run] = (await (await api("")).json()).runs;
      const answers = Object.fromEntries(run.pending.map(({ id }) => [id, turn.answer]));
      await api(`/${run.run_id}/${turn.post}`, { method: "POST", body: JSON.stringify({ answers }) });
      await api(`/${run.run_id}?wait=50`);
      continue;
    }
    const events = [];
    const open = agent.pendingInterrupts;
    const resume = turn.say ? undefined : buildResumeArray(open, Object.fromEntries(open.map(({ id }) => [id, turn])));
    if (turn.say) agent.addMessage({ id: `user-${reports.length}`, role: "user", content: turn.say });
    const { result } = await agent.runAgent({ resume }, { onEvent: ({ event }) => void events.push(event) });
    reports.push(structuredClone({ events, result, messages: agent.messages, state: agent.state }));
  }
  console.log(JSON.stringify(reports));
}

main(process.argv[2], JSON.parse(process.argv[3]));
