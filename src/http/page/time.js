// Times and periods as text, in the pipeline's time zone.

const DATE = { year: "numeric", month: "2-digit", day: "2-digit" };
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23", timeZoneName: "short" };
const formatIn = (timeZone) => new Intl.DateTimeFormat("en", { timeZone, ...DATE, ...CLOCK });

let format = formatIn("UTC");

export function useZone(name) {
  try {
    format = formatIn(name);
  } catch {
    // The browser's list of zones is older. Times stay in UTC, and say so.
  }
}

export function time(instant, hasSeconds = true) {
  const parts = format.formatToParts(new Date(instant)).map(({ type, value }) => [type, value]);
  const { year, month, day, hour, minute, second, timeZoneName } = Object.fromEntries(parts);
  return `${year}-${month}-${day} ${hour}:${minute}${hasSeconds ? `:${second}` : ""} ${timeZoneName}`;
}

/** The period of a cumulative model's row, or the one that many before it. */
export function periodOf(model, row, ago = 0) {
  if (model.period === "hour") return time(Date.parse(row.snapshot_hour) - ago * 3_600_000, false);
  const date = new Date(row.snapshot_date);
  if (model.period === "month") date.setUTCMonth(date.getUTCMonth() - ago);
  else date.setUTCDate(date.getUTCDate() - ago * (model.period === "week" ? 7 : 1));
  return date.toISOString().slice(0, 10);
}

/** Those of a summary, which has a row for each period and group. */
export const periodsOf = (model, { rows }) => rows.filter((row) => !row._group).map((row) => periodOf(model, row));
