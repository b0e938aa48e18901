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
    const { say, results = {}, state, tools, context, ...entry } = turn;
    const open = agent.pendingInterrupts;
    const resume = entry.status && buildResumeArray(open, Object.fromEntries(open.map(({ id }) => [id, entry])));
    const answered = new Set(agent.messages.map((message) => message.toolCallId));
    for (const { id, function: { name } } of agent.messages.flatMap((message) => message.toolCalls ?? [])) {
      if (name in results && !answered.has(id)) {
        agent.addMessage({ id: `result-${id}`, role: "tool", toolCallId: id, ...results[name] });
      }
    }
    if (say) agent.addMessage({ id: `user-${reports.length}`, role: "user", content: say });
    if (state) agent.setState({ ...agent.state, ...state });
    const events = [];
    const states = []; // the client's state as each snapshot found it, which is what the deltas had made of it
    const subscriber = {
      onEvent: ({ event }) => void events.push(structuredClone(event)),
      onStateSnapshotEvent: ({ state }) => void states.push(structuredClone(state)),
    };
    const { result } = await agent.runAgent({ resume, tools, context }, subscriber);
    reports.push(structuredClone({ events, result, messages: agent.messages, state: agent.state, states }));
  }
  console.log(JSON.stringify(reports));
}

main(process.argv[2], JSON.parse(process.argv[3]));
