// Numbers, times and values as people read them.
import { exact } from "./characters.js";
import { now } from "./server.js";

export function duration(seconds) {
  if (seconds < 0.0005) return "0 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${Math.floor((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86400)}d ${Math.floor((whole % 86400) / 3600)}h`;
}

export function ago(time) {
  const seconds = now() - time;
  if (seconds < 60) return "just now";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ago`;
  return new Date(time * 1000).toLocaleDateString(undefined, { month: "short", day: "numeric" });
}

export const moment = (time) =>
  new Date(time * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

const numbers = new Intl.NumberFormat();
export const count = (number) => numbers.format(number);

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function dollars(amount) {
  if (amount > 0 && amount < 0.0001) return "<$0.0001";
  const digits = amount && amount < 1 ? 4 : 2;
  return `$${amount.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** A call with no price does not hide the cost of the others. */
export function cost(usage) {
  if (usage.cost != null) return dollars(usage.cost);
  if (!usage.known_cost) return "no price";
  return `${dollars(usage.known_cost)} + ${usage.unpriced_calls ? counted(usage.unpriced_calls, "unpriced call") : "unpriced calls"}`;
}

export const pretty = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2));

/** An argument, with nothing hidden. Text that could pass for another value, or for none, is quoted. */
export function literal(value) {
  const misleading = typeof value === "string" && /^$|^\s|\s$|^(true|false|null|-?[\d.]+)$|^["[{]/.test(value);
  return exact(misleading ? JSON.stringify(value) : pretty(value));
}

export const fileLabel = (file) => `${file.name ?? file.url ?? "file"} (${file.media_type})`;

const FILE_FIELDS = new Set(["media_type", "data", "url", "name"]);
const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;
const isFile = (value) =>
  isObject(value) && value.media_type && typeof (value.data ?? value.url) === "string" && Object.keys(value).every((key) => FILE_FIELDS.has(key));

/** `value` with each file's label in place of its bytes, and the files added to `found`. Never for an approval. */
export function filesNamed(value, found = []) {
  if (Array.isArray(value)) return value.map((item) => filesNamed(item, found));
  if (isFile(value)) return found.push(value) && fileLabel(value);
  return isObject(value) ? Object.fromEntries(Object.entries(value).map(([key, item]) => [key, filesNamed(item, found)])) : value;
}

/** An input or output as `{text, files}`, or null if it is other JSON. Of a conversation, it gives the last message. */
export function asMessage(value) {
  const last = Array.isArray(value) ? value.at(-1) : value;
  if (["user", "assistant"].includes(last?.role) && typeof (last.text ?? last.files) !== "undefined") {
    return { text: String(last.text ?? ""), files: [last.files].flat().filter(isFile) };
  }
  const parts = [value].flat();
  const [texts, files] = [parts.filter((part) => typeof part === "string"), parts.filter(isFile)];
  const plain = typeof value === "string" || (files.length > 0 && texts.length + files.length === parts.length);
  return plain ? { text: texts.join("\n\n"), files } : null;
}

/** One short line. */
export function gist(value) {
  if (value == null) return "";
  const message = asMessage(value);
  const text = message ? message.text || message.files.map(fileLabel).join(", ") : JSON.stringify(filesNamed(value));
  return text.slice(0, 240).replace(/\s+/g, " ");
}

export const trail = (path) => path.join(" › ");
