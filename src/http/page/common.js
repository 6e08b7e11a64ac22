// Everything from the API reaches the page through `element`, and so as text.

export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Takes [label, text, isTrouble] for each line of a <dl>. */
export function facts(lines) {
  return lines.flatMap(([label, text, isTrouble]) => [
    element("dt", {}, label),
    element("dd", { className: isTrouble ? "trouble" : "" }, text),
  ]);
}

// An int64 may not fit a JavaScript number.
const keepDigits = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;

/** Null while the answer is being counted. */
export async function api(path, parameters = []) {
  const url = new URL(`api/v1/${path}?${new URLSearchParams(parameters)}`, location.origin + location.pathname);
  const response = await fetch(url);
  const body = JSON.parse(await response.text(), keepDigits);
  if (!response.ok) throw new Error(body.error);
  return response.status === 202 ? null : body;
}

export const ofModel = (model, what) => `models/${encodeURIComponent(model.name)}/${what}`;
