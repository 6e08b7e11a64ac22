// Shows what the page's address names, and keeps that current. The controls only change the address.

import { showSummary } from "./charts.js";
import { api, byId, element, ofModel, say, update } from "./common.js";
import { offer } from "./csv.js";
import { erase } from "./draw.js";
import { showFilters } from "./filters.js";
import { showHealth, showVerdict } from "./health.js";
import { lookUp, prepareLookup, question, suggestDate } from "./lookup.js";
import { prepareMetrics, showMetric } from "./metrics.js";
import { showRetention } from "./retention.js";
import { periodsOf, useZone } from "./time.js";

const REFRESH_MILLIS = 5000;
/** The server has waited for the count already. */
const RETRY_MILLIS = 200;
const COUNTING = "Counting…";
const STATUS_SECONDS = 5;
/** A year of cohorts takes seconds to draw, so late events redraw it only about twice a minute. */
const REST_MILLIS_PER_CELL = 0.5;
/** Each is both a <select> and a parameter of the address. */
const CHOICES = ["last", "horizon", "cells", "by", "active", "state", "chart"];

let models;
let model;
/** The address's parameters as they are shown. */
let view;
/** The last that came, and why no newer one has. */
let status;
let outage;
/** What retention was last drawn from. */
let drawn;

/** Returns a function that runs `work` at once, and from then on while the page is visible: soon if it gives true. */
function repeated(work) {
  let [timer, latest] = [undefined, 0];
  return async function refresh() {
    clearTimeout(timer);
    const turn = ++latest;
    let isUnfinished = false;
    try {
      isUnfinished = await work(() => turn === latest);
    } finally {
      const wait = isUnfinished ? RETRY_MILLIS : REFRESH_MILLIS;
      if (turn === latest && !document.hidden) timer = setTimeout(refresh, wait);
    }
  };
}

const refreshHealth = repeated(async (isLatest) => {
  const answer = await api("status", [], STATUS_SECONDS).catch((error) => error);
  if (!isLatest()) return;
  outage = answer instanceof Error ? answer.message : undefined;
  if (!outage && !status && !view.has("key")) suggestDate(model, answer);
  if (!outage) status = answer;
  showHealth(model, status, outage);
});

/** The API's parameters for what is shown. */
function asked() {
  const by = view.get("by") ? [["by", view.get("by")]] : [];
  return new URLSearchParams([["last", byId("last").value], ...by, ...only(view, ["where"])]);
}

/** Returns false while it is being counted. */
async function showCohorts(scene, summary, isLatest) {
  // Retention is far larger, and an event that changes it changes the summary too. Users who swap groups may not.
  const [cells, basis] = [byId("cells").value, JSON.stringify(summary)];
  const mayDiffer = drawn?.basis !== basis || view.has("where") || summary.groups;
  const isDue = drawn?.cells !== cells || (mayDiffer && performance.now() > drawn.restsUntil);
  if (!isDue || model.period === "hour") return true;
  const retention = await api(ofModel(model, "retention"), scene.question);
  if (!retention || !isLatest()) return false;
  showRetention(scene, retention, cells);
  drawn = { cells, basis, restsUntil: performance.now() + REST_MILLIS_PER_CELL * retention.rows.length };
  return true;
}

/** Returns a notice. */
async function showCounts(isLatest) {
  if (model.kind !== "cumulative") return "";
  const question = asked();
  const summary = await api(ofModel(model, "summary"), question);
  if (!summary || !isLatest()) return COUNTING;
  const nameOf = (what) => [model.name, what, ...(summary.groups ? ["by", question.get("by")] : [])].join("-");
  const scene = { model, question, nameOf, periods: periodsOf(model, summary) };
  showSummary(scene, summary);
  if (!(await showCohorts(scene, summary, isLatest)) || !(await showMetric(scene, summary, isLatest))) return COUNTING;
  const hasUsers = summary.rows.some((row) => row[model.horizons.at(-1).actives] > 0);
  if (question.has("where") && !hasUsers) return "No active user passes the filters.";
  return summary.rows.length ? "" : `No ${model.period} is closed yet.`;
}

const refreshCounts = repeated(async (isLatest) => {
  const notice = await showCounts(isLatest).catch((error) => (outage ? "" : error.message));
  const isKnown = !view.has("model") || view.get("model") === model.name;
  if (isLatest()) say("notice", isKnown ? notice : `There is no model ${view.get("model")}, so this is ${model.name}.`);
  return notice === COUNTING;
});

function clearMetric() {
  erase("metric");
  say("metric-note", "");
}

function clearCounts() {
  ["actives", "growth"].forEach(erase);
  ["figures", "warming-up", "retention"].forEach((id) => update(id, [], true));
  offer("retention");
  clearMetric();
  drawn = undefined;
}

function choose(chosen) {
  model = chosen;
  byId("model").selectedIndex = models.indexOf(model);
  document.querySelectorAll(".cumulative").forEach((part) => (part.hidden = model.kind !== "cumulative"));
  document.querySelectorAll(".periods").forEach((word) => (word.textContent = `${model.period}s`));
  byId("cohorts").hidden ||= model.period === "hour";
  byId("horizon").replaceChildren(...(model.horizons ?? []).map(({ name }) => element("option", {}, name)));
  const actives = (model.horizons ?? []).map(({ actives }) => new Option(actives.toUpperCase(), actives));
  byId("active").replaceChildren(...actives);
  prepareMetrics(model);
  prepareLookup(model);
  if (status || outage) showHealth(model, status, outage);
}

const only = (parameters, names) => new URLSearchParams([...parameters].filter(([name]) => names.includes(name)));

/** `isAsked` looks the key up even if it is the same as before. */
function show(isAsked = false) {
  const before = view;
  view = new URLSearchParams(location.search);
  const differs = (...names) => !before || `${only(before, names)}` !== `${only(view, names)}`;
  const named = models.find(({ name }) => name === (view.get("model") ?? models[0].name));
  const isAnother = (named ?? models[0]) !== model;
  // What the user has asked for does not wait for a selection.
  if ((isAnother || differs(...CHOICES, "where")) && !getSelection().isCollapsed) getSelection().removeAllRanges();
  if (isAnother) choose(named ?? models[0]);
  const isAnotherQuestion = isAnother || differs("last", "by", "where");
  if (isAnotherQuestion) clearCounts();
  else if (differs("chart")) clearMetric();
  for (const id of CHOICES) {
    const options = [...byId(id).options];
    const option = options.find(({ value }) => value === view.get(id)) ?? options.find((one) => one.defaultSelected);
    byId(id).selectedIndex = option?.index ?? 0;
  }
  if (isAnotherQuestion) {
    const filter = (filters) =>
      go(
        [...CHOICES, "key", "date"],
        filters.map((filter) => ["where", filter]),
      );
    showFilters(model, asked(), filter);
  }
  if (isAsked || isAnother || differs("key", "date")) {
    lookUp(model, only(view, named ? ["key", "date"] : []));
    if (status && !view.has("key")) suggestDate(model, status);
  }
  refreshCounts();
}

/** Keeps the parameters that are named, and adds `more`. */
function go(kept, more, isAsked) {
  const next = `?${new URLSearchParams([["model", byId("model").value], ...only(view, kept), ...more])}`;
  if (next !== location.search) history.pushState(null, "", next);
  show(isAsked);
}

function listen() {
  byId("model").onchange = () => go(["last", "cells"], []);
  for (const id of CHOICES) {
    const kept = [...CHOICES.filter((other) => other !== id), "where", "key", "date"];
    byId(id).onchange = () => go(kept, byId(id).value ? [[id, byId(id).value]] : []);
  }
  byId("lookup").onsubmit = (event) => {
    event.preventDefault();
    go([...CHOICES, "where"], question(), true);
  };
  window.onpopstate = () => show();
  document.onvisibilitychange = () => {
    if (document.hidden) return;
    // Nothing was asked while the page was hidden.
    showVerdict("asking…");
    refreshHealth();
    refreshCounts();
  };
}

async function start() {
  const answer = await api("models", [], STATUS_SECONDS).catch((error) => error);
  if (answer instanceof Error) {
    showHealth(undefined, undefined, answer.message);
    return setTimeout(start, REFRESH_MILLIS);
  }
  models = answer.models;
  useZone(answer.timezone);
  byId("model").replaceChildren(...models.map(({ name }) => new Option(name, name)));
  listen();
  show();
  refreshHealth();
}

start();
