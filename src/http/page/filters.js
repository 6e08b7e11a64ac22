// The controls that split and filter the charts.

import { api, byId, element, ofModel } from "./common.js";
import { fromFilter, labelOf, partsOf, shortened, toFilter } from "./values.js";

/** The commonest values of the column to filter by. Their options come first, and then one for a typed value. */
let values = [];
let latest = 0;

const columnOptions = (none, names) => [new Option(none, ""), ...names.map((name) => new Option(name, name))];

function showValues(found, typed) {
  values = found;
  const options = values.map((value) => new Option(shortened(labelOf(value), 40)));
  byId("value").replaceChildren(...options, new Option(typed));
  byId("value").onchange();
}

async function suggestValues(model, question) {
  const [turn, by] = [++latest, byId("column").value];
  byId("condition").hidden = !by;
  byId("typed").value = "";
  if (!by) return;
  showValues([], "counting…");
  const others = [...question].filter(([name, text]) => name !== "by" && (name !== "where" || partsOf(text)[0] !== by));
  let answer;
  // A value can be typed without them, and the charts say what is wrong.
  while (!answer && turn === latest)
    answer = await api(ofModel(model, "summary"), [...others, ["by", by]]).catch(() => ({}));
  if (turn !== latest) return;
  const typed = byId("typed").value || document.activeElement === byId("typed");
  showValues(
    (answer.groups ?? []).filter(({ other }) => !other).map(({ value }) => value),
    "another value…",
  );
  if (!typed) return;
  byId("value").selectedIndex = values.length;
  byId("value").onchange();
  byId("typed").focus();
}

/** `question` has the API's parameters, and `change` takes a new list of filters. */
export function showFilters(model, question, change) {
  const [attributes, by, filters] = [model.attributes ?? [], question.get("by") ?? "", question.getAll("where")];
  // The address may name any column.
  byId("by").replaceChildren(...columnOptions("nothing", [...new Set(by ? [...attributes, by] : attributes)]));
  byId("by").value = by;
  byId("column").replaceChildren(...columnOptions("choose a column", attributes));
  byId("split").hidden = model.kind !== "cumulative" || (attributes.length === 0 && !by && filters.length === 0);
  byId("filter").hidden = attributes.length === 0;
  document.querySelectorAll(".when-split").forEach((part) => (part.hidden = !by));

  const changeTo = (next) => {
    change([...new Set(next)]);
    // What had the focus is gone.
    byId("column").focus();
  };
  const chip = (filter) => {
    const [column, text] = partsOf(filter);
    const says = `${column} is ${shortened(labelOf(fromFilter(text)), 40)}`;
    const onclick = () => changeTo(filters.filter((other) => other !== filter));
    return element("button", { className: "plain", ariaLabel: `Remove the filter: ${says}`, onclick }, `${says} ×`);
  };
  byId("filters").replaceChildren(...filters.map(chip));
  byId("column").onchange = () => suggestValues(model, question);
  byId("value").onchange = () => (byId("typed").hidden = byId("value").selectedIndex < values.length);
  byId("filter").onsubmit = (event) => {
    event.preventDefault();
    const value = byId("typed").hidden ? values[byId("value").selectedIndex] : byId("typed").value;
    changeTo([...filters, `${byId("column").value}=${toFilter(value)}`]);
  };
  suggestValues(model, question);
}
