// The API's errors are written for programmers. These are the same facts for the person at the page.

const WORDS = {
  unreachable: "The server did not answer. Check your connection, and try again.",
  unauthenticated: "You are signed out. Sign in again.",
  forbidden: "You are not allowed to do this.",
  not_found: "This is not here. It may have been deleted, or belong to someone else.",
  busy: "The run has moved on, so this can no longer be done.",
  replay_mismatch: "The code has changed since this run began, so it cannot go on.",
  no_member: "This server can show runs, but cannot run them.",
  too_large: "That is more than the server accepts. Send less.",
  too_many_runs: "The server is busy. Try again in a moment.",
  draining: "The server is restarting. Try again in a moment.",
  run_interrupted: "The server is restarting. The run will go on when it is back.",
  store_unavailable: "The server cannot reach its database. Try again in a moment.",
  internal: "Something went wrong on the server. Its log says what.",
  invalid_request: "The server could not use that.",
};

// For these, only the server's own words say what to put right.
const DETAILED = new Set(["invalid_request", "replay_mismatch", "forbidden"]);

export class ApiError extends Error {
  constructor(code, detail = "") {
    super([WORDS[code], (DETAILED.has(code) || !WORDS[code]) && detail].filter(Boolean).join(" "));
    this.code = code;
  }
}

/** A rejection handler that gives some codes the words of one situation. */
export const reworded = (words) => (error) => {
  throw Object.assign(error, { message: words[error.code] ?? error.message });
};
