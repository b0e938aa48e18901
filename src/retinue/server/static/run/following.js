// Keeps a run's trace up to date.
import { announceChange, follow } from "../lib/api.js";
import { useMemo, useState } from "../lib/html.js";
import { nextChange, useTask } from "../lib/loading.js";
import { isLive, runPath } from "../lib/runs.js";
import { Trace } from "./trace.js";

const FRAME_MS = 100;
const ENDED = new Set(["completed", "cancelled"]);

/**
 * `{trace, complete, error}`. A run's record arrives before its events, so a view that shows how the run ended waits
 * until the trace is `complete`. Otherwise the answer would stand above steps that are still to change.
 *
 * A run that is left for `later` is not followed: a browser has only six connections to a server.
 */
export function useTrace(run, { later = false } = {}) {
  const trace = useMemo(() => new Trace(), [run.run_id]);
  const [state, setState] = useState({});
  const stage = later ? "later" : isLive(run) ? "live" : ENDED.has(run.status) ? run.status : `${run.status} ${run.updated}`;

  useTask(async (signal) => {
    let timer = null;
    const redraw = () => {
      timer = null;
      if (!signal.aborted) setState({});
    };
    while (!signal.aborted && !later) {
      try {
        trace.forgetDeltas();
        for await (const events of follow(runPath(run, "/events", { after: trace.seq }), signal)) {
          if (signal.aborted) return;
          const began = !trace.root;
          for (const event of events) trace.add(event);
          if (began && run.status === "queued") announceChange();
          timer ??= setTimeout(redraw, FRAME_MS);
        }
        clearTimeout(timer);
        timer = null;
        if (signal.aborted) return;
        setState({ read: stage });
        if (!isLive(run)) return;
        announceChange(); // it has stopped, which its record should now say
      } catch (error) {
        if (!signal.aborted) setState({ error });
      }
      await nextChange();
    }
  }, [trace, stage]);

  return { trace, complete: !isLive(run) && state.read === stage, error: state.error };
}
