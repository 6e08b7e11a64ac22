// The summary as figures, and as the charts of active users and growth.

import { byId, element, number, update } from "./common.js";
import { PALETTE, WARMING_UP, draw, groupsOf } from "./draw.js";
import { periodOf } from "./time.js";

function showFigures(model, periods, { rows, warming_up }) {
  const ofLast = rows.filter((row) => periodOf(model, row) === periods.at(-1));
  const total = (actives) => ofLast.reduce((sum, row) => sum + row[actives], 0);
  const mark = (actives) =>
    periods.length && warming_up[actives] === periods.length ? [" ", element("small", {}, WARMING_UP)] : [];
  const figure = (label, ...content) => element("div", {}, element("dt", {}, label), element("dd", {}, ...content));
  const names = model.horizons.map(({ actives }) => actives);
  const [shortest, , longest] = names;
  const ratio = total(longest) ? `${Math.round((100 * total(shortest)) / total(longest))}%` : "–";
  const when = periods.length ? `, ${periods.at(-1)}` : "";
  update("figures", [
    ...names.map((name) => figure(name.toUpperCase() + when, when ? number(total(name)) : "–", ...mark(name))),
    figure(`${shortest} / ${longest}`.toUpperCase(), ratio, ...mark(longest)),
  ]);
}

function showActives({ model, periods, nameOf }, summary) {
  const names = summary.groups ? [byId("active").value] : model.horizons.map(({ actives }) => actives);
  const line = (group, name, at) => ({
    label: group.label ?? name.toUpperCase(),
    colour: summary.groups ? group.colour : PALETTE[at],
    values: group.rows.map((row) => row[name]),
    warmingUp: summary.warming_up[name],
  });
  const lines = groupsOf(summary).flatMap((group) => names.map((name, at) => line(group, name, at)));
  draw("actives", "line", { model, periods, name: nameOf(summary.groups ? names[0] : "actives") }, lines);
  const ends = names
    .filter((name) => summary.warming_up[name] && lines.length)
    .map((name) => `${name.toUpperCase()} through ${periods[summary.warming_up[name] - 1]}`);
  const note = `Dashed while warming up: ${ends.join(", ")}. The window reaches back before the data, so the count may be too low.`;
  update("warming-up", ends.length ? [note] : []);
}

function showGrowth({ model, periods, nameOf }, summary) {
  const [horizon, chosen] = [byId("horizon").value, byId("state").value];
  const count = (row, state) =>
    state === "net"
      ? count(row, "new") + count(row, "resurrected") - count(row, "churned")
      : row[`${horizon}_${state}`];
  const bars = ({ label, colour, rows }, state) => ({
    label,
    colour,
    values: rows.map((row) => count(row, state)),
    isDownwards: state === "churned",
  });
  const states = Object.entries({ new: "blue", resurrected: "teal", churned: "red" });
  const series = summary.groups
    ? groupsOf(summary).map((group) => bars(group, chosen))
    : states.map(([state, colour]) => bars({ label: state, colour, rows: summary.rows }, state));
  draw("growth", "bar", { model, periods, name: nameOf(`${horizon}-${summary.groups ? chosen : "growth"}`) }, series);
}

/** `scene` has the `model`, its `periods` as text, and `nameOf`, which names a download. */
export function showSummary(scene, summary) {
  showFigures(scene.model, scene.periods, summary);
  showActives(scene, summary);
  showGrowth(scene, summary);
}
