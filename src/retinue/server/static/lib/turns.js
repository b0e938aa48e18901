// Sending what a person wrote: as a new run, or to a run that is working.
import { get, parseTyped, post } from "./api.js";
import { readDraft, saveDraft } from "./drafts.js";
import { reworded } from "./errors.js";
import { findRun, isLive, runPath } from "./runs.js";
import { server } from "./server.js";

// crypto.randomUUID exists only on HTTPS and loopback.
const randomId = () => Array.from(crypto.getRandomValues(new Uint8Array(10)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/**
 * Calls `start(runId)`, unless an earlier try at the same `purpose` got through and only its response was lost.
 * Resolves to the run.
 */
export async function startOnce(purpose, start) {
  const name = ["starting", ...purpose];
  const tried = readDraft(name);
  const runId = tried ?? `run_${randomId()}`;
  saveDraft(name, runId);
  const run = (tried && (await findRun({ run_id: tried }))) ?? (await start(runId));
  saveDraft(name, null);
  return run;
}

function startRun(member, text, runId, sessionId) {
  const input = member.input_schema ? parseTyped(text) : text;
  // Without `reply: false`, the server would take it as the answer to a question that the session has open.
  return post("v1/runs", { input, member: member.name, run_id: runId, session_id: sessionId, reply: false });
}

export const startConversation = (member, text) =>
  startOnce([member.name, text], (runId) => startRun(member, text, runId, runId.replace("run_", "chat-")));

const WAITING = "This conversation is waiting for something else, so your message was not sent. Deal with that first.";

export const continueConversation = (member, sessionId, text) =>
  startOnce([sessionId, text], async (runId) => {
    // The page may be seconds out of date.
    const { runs } = await get("v1/runs", { session_id: sessionId, user_id: server.user_id, limit: 10 });
    const working = runs.findLast(isLive);
    if (working) return sendToRun(working, text);
    return startRun(member, text, runId, sessionId).catch(reworded({ busy: WAITING }));
  });

export const sendToRun = (run, text) =>
  post(runPath(run, "/messages"), { text }).catch(
    reworded({
      busy: "The run is not working just now, so your message was not sent.",
      unreachable: "The server did not answer, so your message may or may not have reached the run.",
    }),
  );
