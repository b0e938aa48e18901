// Hooks that load data and keep it fresh.
import { news } from "./api.js";
import { useEffect, useState } from "./html.js";

const POLL_MS = 3000;

/** Resolves when this page changes a run, or after a few seconds. A hidden tab waits until it is shown. */
export function nextChange() {
  return new Promise((resolve) => {
    const done = new AbortController();
    const wake = () => {
      if (document.hidden) return;
      clearTimeout(timer);
      done.abort();
      resolve();
    };
    const timer = setTimeout(wake, POLL_MS);
    news.addEventListener("change", wake, { signal: done.signal });
    document.addEventListener("visibilitychange", wake, { signal: done.signal });
  });
}

/** Runs `work(signal)`, and aborts it when `inputs` change or the component goes. */
export function useTask(work, inputs) {
  useEffect(() => {
    const controller = new AbortController();
    work(controller.signal);
    return () => controller.abort();
  }, inputs);
}

/** `{data, error}` from `load(signal)`, asked again and again unless `once`. The last data outlasts an error. */
export function useLoad(load, inputs, { once = false } = {}) {
  const [state, setState] = useState({});
  useTask(async (signal) => {
    while (!signal.aborted) {
      const next = nextChange();
      try {
        const data = await load(signal);
        if (!signal.aborted) setState({ data });
        if (once) return;
      } catch (error) {
        if (!signal.aborted) setState(({ data }) => ({ data, error }));
      }
      await next;
    }
  }, inputs);
  return state;
}

/** `{runs, error, more}` from a paged list of runs. `more` adds a page, and is null after the last. */
export function useRunPages(loadPage, inputs) {
  const list = JSON.stringify(inputs);
  const [wanted, setWanted] = useState({});
  const pages = wanted.list === list ? wanted.pages : 1;
  const { data, error } = useLoad(async (signal) => {
    const runs = [];
    let next;
    for (let page = 0; page < pages && next !== null; page++) {
      const found = await loadPage(next, signal);
      runs.push(...found.runs);
      next = found.next;
    }
    return { runs, next };
  }, [list, pages]);
  return { runs: data?.runs, error, more: data?.next ? () => setWanted({ list, pages: pages + 1 }) : null };
}

/** Redraws the component every `ms`, or never if that is null. */
export function useTicks(ms) {
  const [, setTick] = useState(0);
  useEffect(() => {
    if (ms === null) return;
    const timer = setInterval(() => document.hidden || setTick((tick) => tick + 1), ms);
    return () => clearInterval(timer);
  }, [ms]);
}
