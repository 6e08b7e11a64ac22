// Chooses a model, and keeps the page current.

import { showRetention, showSummary } from "./charts.js";
import { api, byId, element, ofModel } from "./common.js";
import { showHealth, showVerdict } from "./health.js";
import { prepareLookup } from "./lookup.js";

const REFRESH_MILLIS = 5000;
const COHORTS = 15;

let model;
let timer;
let latest = 0;

function notify(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
}

async function showCounts(isLatest) {
  const summary = await api(ofModel(model, "summary"), { last: byId("span").value });
  if (!summary) return "Counting…";
  const hasCohorts = model.period !== "hour";
  const retention = hasCohorts && (await api(ofModel(model, "retention"), { last: COHORTS }));
  if (!isLatest()) return "";
  showSummary(model, summary.rows);
  if (retention) showRetention(model, retention.rows);
  return summary.rows.length ? "" : `No ${model.period} is closed yet.`;
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const isLatest = () => turn === latest;
  const status = await api("status").catch((error) => error);
  if (!isLatest()) return;
  let notice = "";
  if (status instanceof Error) {
    showVerdict("no answer", true);
    notice = `What is shown may be out of date: ${status.message}`;
  } else {
    showHealth(model, status);
    // The state of a stopped pipeline knows nothing of today.
    if (!status.running && turn === 1) byId("date").value = status.models[model.name]?.last_day ?? "";
    if (model.kind === "cumulative") notice = await showCounts(isLatest).catch((error) => error.message);
  }
  if (!isLatest()) return;
  notify(notice);
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MILLIS);
}

function choose(chosen) {
  model = chosen;
  document.querySelectorAll(".cumulative").forEach((part) => (part.hidden = model.kind !== "cumulative"));
  document.querySelectorAll(".periods").forEach((word) => (word.textContent = `${model.period}s`));
  byId("cohorts").hidden ||= model.period === "hour";
  byId("horizon").replaceChildren(...(model.horizons ?? []).map(({ name }) => element("option", {}, name)));
  ["actives", "growth"].forEach((id) => Chart.getChart(id)?.destroy());
  ["figures", "retention"].forEach((id) => byId(id).replaceChildren());
  prepareLookup(model);
  refresh();
}

api("models").then(
  ({ models }) => {
    byId("model").replaceChildren(...models.map(({ name }) => element("option", {}, name)));
    byId("model").onchange = () => choose(models[byId("model").selectedIndex]);
    byId("span").onchange = byId("horizon").onchange = document.onvisibilitychange = refresh;
    choose(models[0]);
  },
  (error) => notify(error.message),
);
