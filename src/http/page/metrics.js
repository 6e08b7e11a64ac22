// The chart of one metric, or of one column of a rollup.

import { api, byId, element, number, ofModel, update } from "./common.js";
import { PALETTE, draw, groupsOf } from "./draw.js";
import { periodOf, periodsOf } from "./time.js";
import { labelOf, partsOf, toFilter } from "./values.js";

/** By the value of their option. */
let charts = new Map();

export function prepareMetrics({ metrics, rollups }) {
  const sets = [
    ["Metrics", (metrics ?? []).map((metric) => [metric.name, { metric }])],
    [
      "Rollups",
      (rollups ?? []).flatMap((rollup) =>
        rollup.numbers.map((column) => [`${rollup.table}.${column}`, { rollup, column }]),
      ),
    ],
  ].filter(([, entries]) => entries.length);
  charts = new Map(sets.flatMap(([, entries]) => entries));
  // Any other takes a count of its own, which nobody has asked for yet.
  const first = metrics?.find(({ summarized, numeric }) => summarized && numeric)?.name;
  const option = ([name]) => new Option(name, name, name === first);
  const groups = sets.map(([label, entries]) => element("optgroup", { label }, ...entries.map(option)));
  byId("chart").replaceChildren(...(first ? [] : [new Option("choose one", "")]), ...groups);
  byId("metrics").hidden = charts.size === 0;
}

/** Makes series of [label, index of the period, value], and says if it has left the smallest out. */
function largest(points, periods) {
  const sizes = new Map();
  points.forEach(([label, , value]) => sizes.set(label, (sizes.get(label) ?? 0) + (Math.abs(value) || 0)));
  const labels = [...sizes.keys()].sort((a, b) => sizes.get(b) - sizes.get(a)).slice(0, PALETTE.length);
  const values = new Map(labels.map((label) => [label, periods.map(() => null)]));
  for (const [label, at, value] of points) if (values.has(label)) values.get(label)[at] = value;
  const series = labels.map((label, at) => ({ label, colour: PALETTE[at], values: values.get(label) }));
  return [
    series,
    sizes.size > labels.length ? [`These are the ${labels.length} largest of ${number(sizes.size)}.`] : [],
  ];
}

/** A part that has the separator is quoted, so that no two lists look the same. */
const joined = (labels) =>
  labels.map((label) => (labels.length > 1 && /^[^"].*·|^·/.test(label) ? JSON.stringify(label) : label)).join(" · ");

function ofMetric({ name, agg, numeric, map }, answer, periods) {
  const groups = groupsOf(answer);
  const whole = ({ label, colour, rows }) => ({ label: label ?? name, colour, values: rows.map((row) => row[name]) });
  const entries = ({ label, rows }) =>
    rows.flatMap((row, at) =>
      Object.entries(row[name] ?? {}).map(([key, value]) => [joined([label ?? [], labelOf(key)].flat()), at, value]),
    );
  const [series, notes] = map ? largest(groups.flatMap(entries), periods) : [groups.map(whole), []];
  const meaning = `The ${agg} over all users' events of each period${numeric ? "" : ". It is no number, so it has only a table"}.`;
  return [series.map((one) => ({ ...one, isText: !numeric })), [meaning, ...notes]];
}

/** A rollup has its own groups, so only a filter on one of those applies. */
function ofRollup({ rollup: { groups }, column }, { rows }, { model, periods, question }) {
  const filters = question.getAll("where").map(partsOf);
  const filtered = [...new Set(filters.map(([name]) => name))];
  const [own, others] = [true, false].map((isOwn) => filtered.filter((name) => groups.includes(name) === isOwn));
  const passes = (row) =>
    own.every((name) => filters.some(([on, text]) => on === name && text === toFilter(row[name])));
  const places = new Map(periods.map((period, at) => [period, at]));
  const point = (row) => [
    joined(groups.map((name) => labelOf(row[name]))) || column,
    places.get(periodOf(model, row)),
    row[column],
  ];
  const points = rows
    .filter(passes)
    .map(point)
    .filter(([, at]) => at !== undefined);
  const [series, notes] = largest(points, periods);
  const meaning = groups.length ? `By the rollup's own groups: ${groups.join(" · ")}.` : "The rollup has no groups.";
  const ignored = others.length ? [`It is not filtered by ${others.join(" or ")}.`] : [];
  return [series, [meaning, ...ignored, ...notes]];
}

/** Returns false while it is being counted. What is wrong with it does not hold up the other charts. */
export async function showMetric(scene, summary, isLatest) {
  const [{ model, periods, question, nameOf }, chosen] = [scene, byId("chart").value];
  const { metric, rollup } = charts.get(chosen) ?? {};
  const show = (series, notes) => {
    draw("metric", "line", { model, periods, name: rollup ? chosen : nameOf(chosen) }, series);
    update("metric-note", notes.length ? [notes.join(" ")] : []);
    return true;
  };
  if (!chosen) return show([], []);
  const asked = rollup
    ? api(ofModel(model, `rollups/${encodeURIComponent(rollup.table)}`), { last: question.get("last") })
    : metric.summarized
      ? Promise.resolve(summary)
      : api(ofModel(model, "summary"), [...question, ["metric", metric.name]]);
  const answer = await asked.catch((error) => error);
  if (!answer || !isLatest()) return false;
  if (answer instanceof Error) return show([], [answer.message]);
  // A period may have closed between the two answers.
  if (metric && `${periodsOf(model, answer)}` !== `${periods}`) return false;
  if (metric && !metric.numeric && !byId("metric-table").rows.length) byId("metric-details").open = true;
  const [series, notes] = rollup ? ofRollup(charts.get(chosen), answer, scene) : ofMetric(metric, answer, periods);
  return show(series, series.length ? notes : [...notes, "It has no values here."]);
}
