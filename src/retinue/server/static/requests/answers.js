// Getting an answer to its request.
import { post } from "../lib/api.js";
import { findRun, isLive, runPath } from "../lib/runs.js";

const RETRY_MS = 500;

export const isPending = (run, request) => Boolean(run?.pending.some(({ id }) => id === request.id));

/**
 * Only a run that has stopped takes answers. If the answer to another request has set it going, this one waits here
 * for its next pause, and `onHold` is called.
 */
export async function sendAnswer(asker, request, answer, onHold) {
  const leaving = new AbortController();
  try {
    for (;;) {
      const run = await findRun(asker);
      if (isPending(run, request)) {
        try {
          return await post(runPath(run, "/resume"), { answers: { [request.id]: answer } });
        } catch (error) {
          if (error.code !== "busy") throw error;
        }
      } else if (!run || !isLive(run)) {
        throw new Error("This request is no longer open, so this answer was not sent.");
      }
      onHold();
      addEventListener("beforeunload", (event) => event.preventDefault(), { signal: leaving.signal });
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  } finally {
    leaving.abort();
  }
}
