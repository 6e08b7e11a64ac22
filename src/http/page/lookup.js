// One key's row, with its arrays drawn.

import { api, byId, element, facts, ofModel } from "./common.js";

function bars(model, name, values) {
  const highest = Math.max(...values.map((value) => Math.abs(value))) || 1;
  const bar = (value, ago) => {
    const className = value === null ? "unknown" : value < 0 ? "negative" : value > 0 ? "" : "idle";
    const made = element("span", { className, title: `${value}, ${ago} ${model.period}s before` });
    made.style.setProperty("--share", Math.abs(value) / highest);
    return made;
  };
  const drawing = { className: "bars", role: "img", ariaLabel: `newest first: ${values.map(String).join(", ")}` };
  return [
    element("h3", {}, name, element("small", {}, " newest on the right")),
    element("div", drawing, ...values.map(bar).reverse()),
  ];
}

function show(model, row) {
  const isDrawn = ([, value]) => model.kind === "cumulative" && Array.isArray(value);
  const cells = Object.entries(row);
  const others = cells.filter((cell) => !isDrawn(cell)).map(([name, value]) => [name, String(value)]);
  return [
    ...cells.filter(isDrawn).flatMap(([name, values]) => bars(model, name, values)),
    element("dl", { className: "facts" }, ...facts(others)),
  ];
}

let latest = 0;

async function lookUp(model) {
  const turn = ++latest;
  const parameters = [...byId("key").querySelectorAll("input")].map((input) => ["key", input.value]);
  if (byId("date").value && !byId("as-of").hidden) parameters.push(["date", byId("date").value]);
  const content = await api(ofModel(model, "rows"), parameters).then(
    ({ rows }) => rows.flatMap((row) => show(model, row)),
    (error) => [element("p", { className: "trouble" }, error.message)],
  );
  if (turn === latest) byId("found").replaceChildren(...content);
}

export function prepareLookup(model) {
  latest++;
  const field = (name) => element("label", {}, `${name} `, element("input", { required: true, autocomplete: "off" }));
  byId("key").replaceChildren(...model.key.map(field));
  byId("lookup").hidden = model.key.length === 0;
  byId("as-of").hidden = model.kind === "incremental";
  const hint = model.kind === "cumulative" ? `Without a date, the row includes this ${model.period} so far.` : "";
  byId("found").replaceChildren(element("p", { className: "faint" }, model.key.length ? hint : "Its rows have no key."));
  byId("lookup").onsubmit = (event) => {
    event.preventDefault();
    lookUp(model);
  };
}
