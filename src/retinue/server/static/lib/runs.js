// Runs and conversations: where they are in the API, and in the page.
// Ids belong to their user, so someone else's run, as an approver or an admin sees it, is named together with its user.
import { link } from "./address.js";
import { get, query } from "./api.js";
import { server } from "./server.js";

export const isLive = (run) => run.status === "running" || run.status === "queued";

/** The run's user, if that is not the person who is signed in. */
export const otherUser = ({ user_id }) => (server.user_id && user_id !== server.user_id ? user_id : null);

export const isOwn = (run) => !server.user_id || run.user_id === server.user_id;

/** An approver may read a run and answer it, and do nothing else. */
export const mayManage = (run) => isOwn(run) || server.admin;

export const runKey = (run) => JSON.stringify([run.user_id, run.run_id]);

export const runPath = (run, suffix = "", values = {}) =>
  `v1/runs/${encodeURIComponent(run.run_id)}${suffix}${query({ ...values, user_id: otherUser(run) })}`;

// An address names the user even for one's own run, so that it can be shared with an approver.
export const runLink = (run, params) => link("runs", run.run_id, { user: server.user_id && run.user_id, ...params });
export const forkLink = (run) => link("forks", run.run_id, { user: server.user_id && run.user_id });
export const conversationLink = (run) => link("sessions", run.session_id, { user: server.user_id && run.user_id });

/** The run as it is now, or null if there is no such run. It needs only `run_id` and `user_id`. */
export const findRun = (run, signal) =>
  get(runPath(run), {}, signal).catch((error) => (error.code === "not_found" ? null : Promise.reject(error)));
