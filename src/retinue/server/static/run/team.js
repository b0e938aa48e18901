// The team, and the path that a run took through it.
import { linkWith } from "../lib/address.js";
import { html, useMemo } from "../lib/html.js";
import { servedMember } from "../lib/server.js";
import { Diagram } from "../ui/diagram.js";

const uncalled = (member) => ({
  ...member,
  turns: [],
  handoffs: [],
  members: [...new Map(member.members.map((child) => [child.name, uncalled(child)])).values()], // a pipeline may list one twice
});

/** The served definition, if there is one, with every member that the journal names added to it. */
function teamOf(trace) {
  const blank = (node) => uncalled({ name: node.name, kind: node.kind, members: [] });
  const definition = servedMember(trace.root.name);
  const root = definition ? uncalled(definition) : blank(trace.root);
  const members = new Map();
  let turn = 0;
  for (const node of trace.nodes.values()) {
    const above = members.get(node.parent);
    let member = above ?? root;
    if (node.type === "run" && above) {
      member = above.members.find(({ name }) => name === node.name);
      if (!member) above.members.push((member = blank(node)));
    }
    members.set(node, member);
    if (node.type === "handoff") member.handoffs.push(node);
    if (node.type !== "run") continue;
    member.turns.push(++turn);
    member.status = node.status;
    member.href = linkWith({ step: node.id, attempt: null });
  }
  return root;
}

export function Team({ trace }) {
  const root = useMemo(() => teamOf(trace), [trace.version]);
  return html`
    <div class="pane">
      <${Diagram} root=${root} />
      <p class="muted">The numbers give the order in which members began. An arrow is a handoff.</p>
    </div>`;
}
