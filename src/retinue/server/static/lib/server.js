// What the server said about itself and about who is signed in.
import { get } from "./api.js";

export const server = { members: [], clockOffset: 0 };

export async function connect() {
  const info = await get("v1/info");
  Object.assign(server, info, { clockOffset: info.time - Date.now() / 1000 });
}

/** The server's time in seconds. The browser's clock may be wrong. */
export const now = () => Date.now() / 1000 + server.clockOffset;

export const servedMember = (name) => server.members.find((member) => member.name === name);

/** Why this server cannot start or resume a run of the member, or null if it can. */
export function whyNotServed(name) {
  if (servedMember(name)) return null;
  return server.members.length
    ? `This server does not have the code of ${name}, so its runs cannot go on from here.`
    : "This server has the journal but not the code. To start or answer runs, use retinue serve TARGET.";
}
