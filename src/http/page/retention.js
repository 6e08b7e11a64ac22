// Retention as a heat map, with a line for each cohort, or for each group of a split.

import { element, number, table, update } from "./common.js";
import { offer } from "./csv.js";
import { labelOfGroup } from "./values.js";

/** `unit` is "percent" or "users". */
export function showRetention({ model, periods, nameOf, question }, { rows, groups }, unit) {
  const lines = new Map();
  let [oldest, highest] = [0, 0.01];
  for (const { cohort_date, _group, cohort_size: size, active, [`${model.period}s_since`]: age } of rows) {
    const label = groups ? labelOfGroup(groups[_group]) : cohort_date;
    if (!lines.has(label)) lines.set(label, []);
    lines.get(label)[age] = { size, active };
    if (age > 0) [oldest, highest] = [Math.max(oldest, age), Math.max(highest, active / size)];
  }
  const ages = Array.from({ length: oldest }, (_, at) => at + 1);
  const headings = [groups ? question.get("by") : "cohort", "size", ...ages];
  // Under a filter, a cohort may have nobody at first, and so come late.
  const ordered = groups ? [...lines] : [...lines].sort(([a], [b]) => (a < b ? -1 : 1));
  const all = (size, cell) =>
    ordered.map(([label, byAge]) => [label, size(byAge[0]?.size ?? 0), ...Array.from(byAge.slice(1), cell)]);

  const value = (cell) => cell && (unit === "users" ? cell.active : Math.round((1e4 * cell.active) / cell.size) / 100);
  const padded = (row) => headings.map((_, at) => row[at]);
  offer("retention", nameOf(`retention-${unit}`), [headings, ...all(Number, value).map(padded)]);
  if (rows.length === 0) {
    const none = periods.length ? `No user is new from ${periods[0]} to ${periods.at(-1)}.` : "";
    return update("retention", [element("caption", { className: "faint" }, none)]);
  }
  const cell = (counts) => {
    if (!counts) return "";
    const share = counts.active / counts.size;
    const text = unit === "users" ? number(counts.active) : `${Math.round((100 * counts.active) / counts.size)}%`;
    const made = element("td", { className: share > 0.7 * highest ? "share strong" : "share" }, text);
    made.style.setProperty("--share", share / highest);
    return made;
  };
  update("retention", table(headings, all(number, cell)));
}
