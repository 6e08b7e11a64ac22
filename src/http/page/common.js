// Everything from the API reaches the page through `element` and `update`, and so as text.

export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const counted = (count, plural) => `${number(count)} ${count === 1 ? plural.slice(0, -1) : plural}`;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Takes [label, content, isTrouble] for each line of a <dl>. */
export function facts(lines) {
  return lines.flatMap(([label, content, isTrouble]) => [
    element("dt", {}, label),
    element("dd", { className: isTrouble ? "trouble" : "" }, content),
  ]);
}

/** The parts of a <table>. Each row starts with its heading, and a cell is a <td> or what goes in one. */
export function table(headings, rows) {
  const cell = (content) => (content instanceof HTMLTableCellElement ? content : element("td", {}, content));
  // The style cuts a long heading short.
  const heading = (scope, text) => element("th", { scope, ...(text.length > 24 && { title: text }) }, text);
  const line = ([first, ...cells]) => element("tr", {}, heading("row", first), ...cells.map(cell));
  const head = element("tr", {}, ...headings.map((text) => heading("col", text)));
  return [element("thead", {}, head), element("tbody", {}, ...rows.map(line))];
}

const postponed = new Map();

/** Gives an element new children. Unless that is urgent, it waits for as long as any of its text is selected. */
export function update(id, children, isUrgent = false) {
  const [part, selection] = [byId(id), getSelection()];
  postponed.delete(id);
  if (!isUrgent && !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(part)) {
    postponed.set(id, children);
    return;
  }
  const fresh = part.cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode(part)) part.replaceChildren(...fresh.childNodes);
}

export const say = (id, text) => update(id, text ? [text] : [], true);

document.addEventListener("selectionchange", () => [...postponed].forEach(([id, children]) => update(id, children)));

// An int64 may not fit a JavaScript number.
const keepDigits = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;

/** Null while the answer is being counted. A frozen process still accepts connections, hence the time limit. */
export async function api(path, parameters = [], seconds = 60) {
  const url = new URL(`api/v1/${path}?${new URLSearchParams(parameters)}`, location.origin + location.pathname);
  const [response, text] = await fetch(url, { signal: AbortSignal.timeout(1000 * seconds) })
    .then(async (response) => [response, await response.text()])
    .catch(({ name }) => {
      throw new Error(
        name === "TypeError" ? "dayroll cannot be reached" : `dayroll did not answer in ${seconds} seconds`,
      );
    });
  if (!response.headers.get("Content-Type")?.startsWith("application/json")) {
    throw new Error(`a proxy answered in place of dayroll, with status ${response.status}`);
  }
  // A reviver is slow, and few answers need it.
  const body = JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined);
  if (!response.ok) throw new Error(body.error ?? `the answer has status ${response.status}`);
  return response.status === 202 ? null : body;
}

export const ofModel = (model, what) => `models/${encodeURIComponent(model.name)}/${what}`;
