// The timeline's axis.
import { duration } from "../lib/format.js";

const PAUSE_SHARE = 0.18; // of the working time: a pause of days must not squeeze the work out of sight

/**
 * Maps a time to a percentage of the width, of which a label needs `room`.
 * Ticks count working time, and long pauses are drawn short.
 */
export function makeScale(trace, now, room) {
  const start = trace.root.attempts[0].start;
  const pauses = trace.pauses.map((pause) => ({ start: pause.start, length: Math.max(0, (pause.end ?? now) - pause.start) }));
  const working = Math.max(0.001, now - start - pauses.reduce((sum, pause) => sum + pause.length, 0));
  const longest = (working * PAUSE_SHARE) / Math.sqrt(pauses.length);
  const total = pauses.reduce((sum, pause) => sum + Math.min(pause.length, longest), working);
  const at = (time) => {
    let offset = time - start;
    for (const pause of pauses) {
      const inside = Math.max(0, Math.min(pause.length, time - pause.start));
      if (pause.length > longest) offset -= inside * (1 - longest / pause.length);
    }
    return Math.max(0, Math.min(100, (100 * offset) / total));
  };
  for (const pause of pauses) {
    pause.left = at(pause.start);
    pause.width = at(pause.start + pause.length) - pause.left;
    pause.labelled = pause.width > room * 0.6;
  }
  const ticks = [];
  const least = total * Math.max(0.2, room / 100);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = Math.max(0.001, [1, 2, 5, 10, 20].map((factor) => factor * power).find((size) => size >= least));
  for (let worked = 0; worked < working; worked += step) {
    const left = at(pauses.reduce((time, pause) => (time > pause.start ? time + pause.length : time), start + worked));
    const crowded = left > 100 - room / 2 || pauses.some((pause) => pause.labelled && left > pause.left - room * 0.7 && left < pause.left + pause.width);
    ticks.push({ left, label: crowded ? "" : worked ? duration(worked).replace(".0 s", " s") : "0" });
  }
  return { at, ticks, pauses };
}
