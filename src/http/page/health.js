// The pipeline's status, with what needs attention marked.

import { byId, facts, number } from "./common.js";

function days(list) {
  if (list.length === 0) return "none";
  return list.length <= 3 ? list.join(", ") : `${list.length}, between ${list[0]} and ${list.at(-1)}`;
}

function ofSource(status, [name, { lag, trouble, held }]) {
  const state = trouble ?? (held && `publishing is held until "dayroll resume": ${held}`);
  const calm = lag === null ? (status.running ? "lag not known yet" : "not being read") : `lag ${number(lag)}`;
  return [`Source ${name}`, state || calm, Boolean(state)];
}

function ofModel(model) {
  const { read, applied, filtered, no_key, duplicate, rejected } = model;
  const outcomes = Object.entries({ applied, filtered, "without a key": no_key, duplicate });
  return [
    ["Last published", model.last_day ?? "nothing yet"],
    ...(model.waiting_for ? [[`The open ${model.period} waits for`, model.waiting_for]] : []),
    ["Stale days", days(model.stale_days), model.stale_days.length > 0],
    ["Missing days", days(model.missing_days), model.missing_days.length > 0],
    ["Records", `${number(read)} read: ${outcomes.map(([what, count]) => `${number(count)} ${what}`).join(", ")}`],
    ["Rejects", rejected ? `${number(rejected)} ("dayroll rejects" says why)` : "none"],
  ];
}

export function showHealth(model, status) {
  const own = status.models[model.name];
  const lines = [
    ["Process", status.running ? "running" : "not running"],
    ["Last checkpoint", status.checkpointed_at?.replace(/\.\d+/, "") ?? "none"],
    ...Object.entries(status.sources).map((source) => ofSource(status, source)),
    ...(own ? ofModel(own) : []),
    ...Object.entries(status.sinks).map(([name, { error }]) => [`Sink ${name}`, error ?? "no error", Boolean(error)]),
  ];
  byId("health").replaceChildren(...facts(lines));
  const hasTrouble = lines.some(([, , isTrouble]) => isTrouble);
  showVerdict(hasTrouble ? "needs attention" : status.running ? "running" : "not running", hasTrouble);
}

export function showVerdict(text, isTrouble) {
  Object.assign(byId("verdict"), { textContent: `● ${text}`, className: isTrouble ? "trouble" : "" });
}
