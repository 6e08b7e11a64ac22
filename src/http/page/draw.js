// Some series over periods: as a chart, as a table, and as a download.

import { byId, table, update } from "./common.js";
import { offer } from "./csv.js";
import { amount, labelOf, labelOfGroup, shortened } from "./values.js";

export const WARMING_UP = "warming up";
export const PALETTE = ["blue", "teal", "amber", "red", "violet", "green", "pink", "sky", "brown", "ink"];

const colourOf = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Each of an answer's groups with its label, colour and rows. Without a split there is one, which has no label. */
export function groupsOf({ groups, rows }) {
  const one = (group, at) => ({
    label: labelOfGroup(group),
    colour: group.other ? "grey" : PALETTE[at],
    rows: rows.filter(({ _group }) => _group === at),
  });
  return groups?.map(one) ?? [{ colour: PALETTE[0], rows }];
}

function textOf({ values, warmingUp, isText }, at) {
  if (values[at] === null) return "–";
  return (isText ? labelOf : amount)(values[at]) + (at < warmingUp ? ` (${WARMING_UP})` : "");
}

function datasetOf(series) {
  const { label, colour, values, warmingUp, isDownwards } = series;
  // Not `-value`, which makes -0.
  const data = values.map((value) => (value === null ? null : isDownwards ? 0 - value : Number(value)));
  const isAlone = (at) => (data[at - 1] ?? data[at + 1] ?? null) === null;
  return {
    label,
    data,
    textAt: (at) => textOf(series, at),
    borderColor: colourOf(colour),
    backgroundColor: colourOf(colour),
    pointRadius: data.map((_, at) => (isAlone(at) ? 3 : 0)),
    segment: { borderDash: ({ p0DataIndex }) => (p0DataIndex < warmingUp ? [3, 3] : undefined) },
  };
}

function plot(id, type, data) {
  const existing = Chart.getChart(id);
  const precision = data.datasets.every(({ data }) => data.every((value) => value % 1 === 0)) ? 0 : undefined;
  if (existing) {
    const hidden = existing.data.datasets.filter((_, at) => !existing.isDatasetVisible(at)).map(({ label }) => label);
    data.datasets.forEach((dataset) => (dataset.hidden = hidden.includes(dataset.label)));
    existing.data = data;
    existing.options.scales.y.ticks.precision = precision;
    return existing.update();
  }
  Chart.defaults.color = colourOf("faint");
  const stacked = type === "bar";
  const generateLabels = (chart) =>
    Chart.defaults.plugins.legend.labels.generateLabels(chart).map((item) => ({ ...item, text: shortened(item.text) }));
  const label = ({ dataset, dataIndex }) => `${shortened(dataset.label)}: ${dataset.textAt(dataIndex)}`;
  const options = {
    animation: false,
    maintainAspectRatio: false,
    locale: "en",
    interaction: { mode: "index", intersect: false },
    elements: { line: { borderWidth: 2 } },
    plugins: {
      legend: { position: "bottom", labels: { boxWidth: 10, boxHeight: 10, generateLabels } },
      tooltip: { callbacks: { label } },
    },
    scales: {
      x: { stacked, grid: { display: false }, ticks: { maxTicksLimit: 6, maxRotation: 0, autoSkipPadding: 16 } },
      y: { stacked, beginAtZero: true, grid: { color: colourOf("rule") }, ticks: { precision } },
    },
  };
  new Chart(id, { type, data, options });
}

/**
 * A series has a `label`, a `colour` and `values`, one for each of the `periods`. So many of the first may be
 * `warmingUp`, and it may be drawn `isDownwards`. One that `isText` is only in the table. `name` is the download's.
 */
export function draw(id, type, { model, periods, name }, series) {
  const headings = [model.period, ...series.map(({ label }) => label)];
  const rows = (cell) => periods.map((period, at) => [period, ...series.map((one) => cell(one, at))]);
  update(`${id}-table`, table(headings, rows(textOf).reverse()));
  const field = ({ values, isText }, at) => (isText && values[at] !== null ? labelOf(values[at]) : values[at]);
  offer(id, name, series.length ? [headings, ...rows(field)] : []);
  const datasets = series.filter(({ isText }) => !isText).map(datasetOf);
  byId(id).parentElement.hidden = datasets.length === 0;
  byId(id).parentElement.classList.toggle("crowded", datasets.length > 5);
  plot(id, type, { labels: periods, datasets });
}

export function erase(id) {
  Chart.getChart(id)?.destroy();
  update(`${id}-table`, [], true);
  offer(id);
}
