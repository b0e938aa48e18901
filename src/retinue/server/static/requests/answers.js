// Getting an answer to its request.
import { post } from "../lib/api.js";
import { reworded } from "../lib/errors.js";
import { findRun, isLive, runPath } from "../lib/runs.js";

const CLOSED = "This request is no longer open, so this answer was not sent.";

export const isPending = (run, request) => Boolean(run?.pending.some(({ id }) => id === request.id));

export async function sendAnswer(asker, request, answer) {
  // The page may be out of date, and repeating someone else's answer would also resume a run that has since failed.
  const run = await findRun(asker);
  if (!run || !(isLive(run) || isPending(run, request))) throw new Error(CLOSED);
  // The key makes a second try count once.
  if (request.kind === "signal") return post(runPath(run, "/signals"), { name: request.name, value: answer, key: request.id });
  return post(runPath(run, "/resume"), { answers: { [request.id]: answer } }).catch(reworded({ busy: CLOSED }));
}
