// Numbers, times and values as people read them.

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
  const seconds = Date.now() / 1000 - time;
  if (seconds < 60) return "just now";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ago`;
  return new Date(time * 1000).toLocaleDateString(undefined, { month: "short", day: "numeric" });
}

export const moment = (time) =>
  new Date(time * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

const numbers = new Intl.NumberFormat();
export const count = (number) => numbers.format(number);

export function cost(dollars) {
  if (dollars == null) return "no price";
  if (dollars > 0 && dollars < 0.0001) return "<$0.0001";
  return `$${dollars.toFixed(dollars && dollars < 1 ? 4 : 2)}`;
}

export const pretty = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2));

export const fileLabel = (file) => `${file.name ?? file.url ?? "file"} (${file.media_type})`;

const FILE_FIELDS = new Set(["media_type", "data", "url", "name"]);

/** `value` with each file's label in place of its bytes. Not for arguments: an approval must hide nothing. */
export function filesNamed(value) {
  if (Array.isArray(value)) return value.map(filesNamed);
  if (value == null || Object.getPrototypeOf(value) !== Object.prototype) return value;
  const isFile = value.media_type && typeof value.data === "string" && Object.keys(value).every((key) => FILE_FIELDS.has(key));
  return isFile ? fileLabel(value) : Object.fromEntries(Object.entries(value).map(([key, item]) => [key, filesNamed(item)]));
}

/** One short line. Of a conversation, it shows the last message. */
export function gist(value) {
  if (value == null) return "";
  if (Array.isArray(value) && value.at(-1)?.role) return gist(value.at(-1).text);
  const shown = filesNamed(value);
  return (typeof shown === "string" ? shown : JSON.stringify(shown)).slice(0, 240).replace(/\s+/g, " ");
}

export const argumentsGist = (values) =>
  Object.entries(values ?? {})
    .map(([name, value]) => `${name}: ${gist(value)}`)
    .join(", ");

export const trail = (path) => path.join(" › ");
