// Lets a table be downloaded as CSV, in which a spreadsheet finds no formula.

import { byId, element } from "./common.js";

const NUMBER = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/;
/** Where a formula could start. A spreadsheet that splits lines at semicolons does not heed the quotes. */
const FORMULA = /(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g;

function field(value) {
  const text = String(value ?? "");
  return text === "" || NUMBER.test(text) ? text : `"${text.replace(FORMULA, "$1'").replaceAll('"', '""')}"`;
}

function download(name, rows) {
  // Without the byte order mark, Excel does not read UTF-8.
  const parts = ["\ufeff", ...rows.map((row) => `${row.map(field).join(",")}\r\n`)];
  const href = URL.createObjectURL(new Blob(parts, { type: "text/csv;charset=utf-8" }));
  element("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Has a chart's button give these rows, of which the first has the headings. */
export function offer(id, name, rows = []) {
  Object.assign(byId(`${id}-csv`), { disabled: rows.length < 2, onclick: () => download(name, rows) });
}
