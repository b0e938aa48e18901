// Characters that are invisible, or that change how their neighbours are drawn, are shown by name.
// Otherwise a right-to-left override could make an amount of 100 read as 001.

const NAMES = {
  0x00: "null",
  0x08: "backspace",
  0x0d: "carriage return",
  0x1b: "escape",
  0x7f: "delete",
  0xa0: "no-break space",
  0xad: "soft hyphen",
  0x061c: "Arabic letter mark",
  0x200b: "zero-width space",
  0x200c: "zero-width non-joiner",
  0x200d: "zero-width joiner",
  0x200e: "left-to-right mark",
  0x200f: "right-to-left mark",
  0x2028: "line separator",
  0x2029: "paragraph separator",
  0x202a: "left-to-right embedding",
  0x202b: "right-to-left embedding",
  0x202c: "pop directional formatting",
  0x202d: "left-to-right override",
  0x202e: "right-to-left override",
  0x2060: "word joiner",
  0x2066: "left-to-right isolate",
  0x2067: "right-to-left isolate",
  0x2068: "first strong isolate",
  0x2069: "pop directional isolate",
  0xfeff: "byte order mark",
};

const HIDDEN = /(?![\n\t ])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;
// Ordinary writing needs these: Windows line ends, spaces, and the joiners and selectors of emoji and Persian.
const HIDDEN_IN_PROSE = new RegExp(String.raw`(?!\r\n|[\p{Zs}\u200c\u200d\ufe0e\ufe0f])${HIDDEN.source}`, "gu");

function name(character) {
  const code = character.codePointAt(0);
  return `⟨${NAMES[code] ?? `U+${code.toString(16).toUpperCase().padStart(4, "0")}`}⟩`;
}

export const visible = (text) => text.replace(HIDDEN_IN_PROSE, name);

/** JSON to edit, with each hidden character as an escape. */
export const escaped = (json) =>
  json.replace(HIDDEN, (character) => character.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`));

/** For a call's arguments, where two values that look alike must be alike. */
export const exact = (text) => text.replace(HIDDEN, name);
