// One key's row, with its arrays drawn.

import { api, byId, element, facts, ofModel, table, update } from "./common.js";
import { periodOf, time } from "./time.js";

/** Neither to the eye nor to a screen reader like any text that a column could hold. */
const absent = (text, ariaLabel) => element("span", { className: "absent", role: "img", ariaLabel }, text);

function cell(value) {
  if (value === null) return absent("∅ null", "no value");
  if (value === "") return absent("empty", "empty text");
  if (typeof value !== "object") return String(value);
  const isList = Array.isArray(value);
  const made = element("span", {}, isList ? "[" : "{");
  Object.entries(value).forEach(([key, item], at) =>
    made.append(at > 0 ? ", " : "", ...(isList ? [] : [cell(key), ": "]), cell(item)),
  );
  made.append(isList ? "]" : "}");
  return made;
}

function bars(model, row, name) {
  const highest = Math.max(...row[name].map((value) => Math.abs(value) || 0)) || 1;
  const bar = (value, ago) => {
    const className = value === null ? "unknown" : value < 0 ? "negative" : value > 0 ? "" : "idle";
    const made = element("span", { className, title: `${periodOf(model, row, ago)}: ${value ?? "no value"}` });
    made.style.setProperty("--share", Math.abs(value) / highest || 0);
    return made;
  };
  return [
    element("h3", {}, name, element("small", {}, " newest on the right")),
    element("div", { className: "bars", role: "img", ariaLabel: `${name} as bars` }, ...row[name].map(bar).reverse()),
  ];
}

function arrays(model, row) {
  const names = (model.arrays ?? []).map(({ name }) => name);
  if (names.length === 0) return [];
  const lines = row[names[0]].map((_, ago) => [
    periodOf(model, row, ago),
    ...names.map((name) => cell(row[name][ago])),
  ]);
  const values = element("table", {}, ...table([model.period, ...names], lines));
  const region = element("div", { className: "scroll", tabIndex: 0, role: "region", ariaLabel: "Arrays" }, values);
  return [
    ...model.arrays.filter(({ numeric }) => numeric).flatMap(({ name }) => bars(model, row, name)),
    element("details", {}, element("summary", {}, "Arrays as a table"), region),
  ];
}

function show(model, row) {
  const isArray = (name) => model.arrays?.some((array) => array.name === name);
  const line = (name) => [
    name,
    model.period === "hour" && name === "snapshot_hour" ? time(row[name], false) : cell(row[name]),
  ];
  const others = Object.keys(row).filter((name) => !isArray(name));
  return [...arrays(model, row), element("dl", { className: "facts" }, ...facts(others.map(line)))];
}

const inputs = () => [...byId("key").querySelectorAll("input")];
const showText = (text, className = "faint") => update("found", [element("p", { className }, text)], true);

/** What the form asks for, as parameters of both the API and the page's address. */
export function question() {
  const date = byId("date").value;
  return [...inputs().map((input) => ["key", input.value]), ...(date ? [["date", date]] : [])];
}

export function prepareLookup(model) {
  // A row model's key can be the empty text.
  const input = () => element("input", { required: model.kind === "cumulative", autocomplete: "off" });
  byId("key").replaceChildren(...model.key.map((name) => element("label", {}, `${name} `, input())));
  byId("lookup").hidden = model.key.length === 0;
  byId("as-of").hidden = model.kind === "incremental";
}

/** A stopped pipeline's cumulative state knows nothing of today. Any other row is current without a date. */
export function suggestDate(model, status) {
  const isWanted = model.kind === "cumulative" && !status.running && !byId("date").value;
  if (isWanted) byId("date").value = status.models[model.name]?.last_day ?? "";
}

let latest = 0;

/** Fills the form from `parameters`, and shows their row if they have a key. */
export async function lookUp(model, parameters) {
  const [turn, key] = [++latest, parameters.getAll("key")];
  inputs().forEach((input, at) => (input.value = key[at] ?? ""));
  byId("date").value = parameters.get("date") ?? "";
  if (model.key.length === 0) return showText("Its rows have no key.");
  const hints = {
    cumulative: `Without a date, the row includes this ${model.period} so far.`,
    history: "Without a date, it is the current version.",
  };
  if (key.length === 0) return showText(hints[model.kind] ?? "");
  showText("Looking up…");
  const answer = await api(ofModel(model, "rows"), parameters).catch((error) => error);
  if (turn !== latest) return;
  if (answer instanceof Error) showText(answer.message, "trouble");
  else
    update(
      "found",
      answer.rows.flatMap((row) => show(model, row)),
      true,
    );
}
