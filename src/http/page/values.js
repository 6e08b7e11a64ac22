// A column's values as labels, and as the text of a filter.

const PLAIN = new Intl.NumberFormat("en", {
  maximumFractionDigits: 3,
  maximumSignificantDigits: 4,
  roundingPriority: "morePrecision",
});
const EXACT = new Intl.NumberFormat("en", { maximumFractionDigits: 20 });

/** Decimals and the largest integers come as text, and keep their digits. */
export const amount = (value) => (typeof value === "string" ? EXACT : PLAIN).format(value);

/** What would be invisible, or reorder the text around it. Joiners belong to emoji and to some scripts. */
const UNSEEN = /(?![ \u200c\u200d])[\p{Cc}\p{Cf}\p{Z}]/gu;
const escaped = (text) => text.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt().toString(16).padStart(4, "0")}`);

/** No two values of a column get the same label: a text that could pass for another is quoted as in JSON. */
export function labelOf(value) {
  if (value === null) return "(null)";
  if (value === "") return "(empty)";
  const isPlain = typeof value !== "object" && String(value).search(UNSEEN) < 0 && !/^[(" ]| $| {2}/.test(value);
  return isPlain ? String(value) : JSON.stringify(value).replace(UNSEEN, escaped);
}

export const labelOfGroup = (group) => (group.other ? "(other)" : labelOf(group.value));

/** For where there is little room. */
export function shortened(label, most = 30) {
  const letters = [...label];
  return letters.length > most ? `${letters.slice(0, most - 9).join("")}…${letters.slice(-8).join("")}` : label;
}

export const toFilter = (value) => (value === null ? "\\N" : String(value).replace(/^\\+N$/, "\\$&"));
export const fromFilter = (text) => (text === "\\N" ? null : text.replace(/^\\(\\+N)$/, "$1"));

/** The column and the text of a `where`. */
export function partsOf(filter) {
  const [column, ...rest] = filter.split("=");
  return [column, rest.join("=")];
}
