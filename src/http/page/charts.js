// The summary as figures and charts, and retention as a heat map.

import { byId, element, number } from "./common.js";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const when = (row) => row.snapshot_hour?.slice(0, 16).replace("T", " ") ?? row.snapshot_date;

function draw(id, type, rows, datasets) {
  const data = { labels: rows.map(when), datasets };
  const existing = Chart.getChart(id);
  if (existing) {
    datasets.forEach((dataset, at) => (dataset.hidden = !existing.isDatasetVisible(at)));
    existing.data = data;
    return existing.update();
  }
  Chart.defaults.color = colour("faint");
  const stacked = type === "bar";
  const options = {
    animation: false,
    maintainAspectRatio: false,
    locale: "en",
    interaction: { mode: "index", intersect: false },
    plugins: { legend: { position: "bottom", labels: { boxWidth: 10, boxHeight: 10 } } },
    scales: {
      x: { stacked, grid: { display: false }, ticks: { maxTicksLimit: 6, maxRotation: 0, autoSkipPadding: 16 } },
      y: { stacked, beginAtZero: true, grid: { color: colour("rule") }, ticks: { precision: 0 } },
    },
  };
  new Chart(id, { type, data, options });
}

function series(label, name, data) {
  const pointRadius = data.length > 1 ? 0 : 3;
  return { label, data, borderColor: colour(name), backgroundColor: colour(name), pointRadius };
}

export function showSummary(model, rows) {
  const last = rows.at(-1);
  const figure = (label, text) => element("div", {}, element("dt", {}, label), element("dd", {}, text));
  const [shortest, , longest] = model.horizons.map(({ actives }) => actives);
  const ratio = last?.[longest] ? `${Math.round((100 * last[shortest]) / last[longest])}%` : "–";
  byId("figures").replaceChildren(
    ...model.horizons.map(({ actives }) =>
      figure(actives.toUpperCase() + (last ? `, ${when(last)}` : ""), last ? number(last[actives]) : "–"),
    ),
    figure(`${shortest} / ${longest}`.toUpperCase(), ratio),
  );

  const column = (name, sign = 1) => rows.map((row) => sign * row[name]);
  const line = ({ actives }, at) => series(actives.toUpperCase(), ["blue", "teal", "amber"][at], column(actives));
  draw("actives", "line", rows, model.horizons.map(line));
  const horizon = byId("horizon").value;
  draw("growth", "bar", rows, [
    series("new", "blue", column(`${horizon}_new`)),
    series("resurrected", "teal", column(`${horizon}_resurrected`)),
    series("churned", "red", column(`${horizon}_churned`, -1)),
  ]);
}

export function showRetention(model, rows) {
  const since = `${model.period}s_since`;
  const cohorts = new Map();
  for (const row of rows) {
    if (!cohorts.has(row.cohort_date)) cohorts.set(row.cohort_date, { size: row.cohort_size, active: [] });
    cohorts.get(row.cohort_date).active[row[since]] = row.active;
  }
  const ages = Array.from({ length: Math.max(0, ...rows.map((row) => row[since])) }, (_, at) => at + 1);
  const shares = rows.filter((row) => row[since] > 0).map((row) => row.active / row.cohort_size);
  const highest = Math.max(0.01, ...shares);
  const cell = (size, active) => {
    if (active === undefined) return element("td");
    const made = element("td", { title: `${number(active)} of ${number(size)}` }, `${Math.round((100 * active) / size)}%`);
    made.className = active / size > 0.7 * highest ? "share strong" : "share";
    made.style.setProperty("--share", active / size / highest);
    return made;
  };
  const line = ([date, { size, active }]) =>
    element("tr", {}, element("th", { scope: "row" }, date), element("td", {}, number(size)), ...ages.map((age) => cell(size, active[age])));
  const head = element("tr", {}, ...["cohort", "size", ...ages].map((text) => element("th", { scope: "col" }, text)));
  const none = element("caption", { className: "faint" }, "No user is new in this time.");
  byId("retention").replaceChildren(...(rows.length ? [head, ...[...cohorts].map(line)] : [none]));
}
