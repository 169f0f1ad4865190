// DOM helpers. Content from a user or a model is set as text, never as markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function showStatus(id, message) {
  const isError = message instanceof Error;
  getElement(id).textContent = isError ? message.message.replace(/^./, (first) => first.toUpperCase()) : message;
  getElement(id).classList.toggle("failed", isError);
}

export function fillSelect(id, names) {
  getElement(id).replaceChildren(...names.map((name) => new Option(name)));
}

/** Shows the card `cardId` if there are `models`, lists them in `selectId`, and passes the selection to `onSelect`. */
export function showModels(cardId, selectId, models, onSelect) {
  getElement(cardId).hidden = !models.length;
  fillSelect(selectId, models.map((model) => model.id));
  getElement(selectId).onchange = () => onSelect(models[getElement(selectId).selectedIndex]);
  if (models.length) onSelect(models[0]);
}

/** Sets `attribute` of `target` to an object URL for `blob`, and revokes the previous URL. */
export function attachBlob(target, attribute, blob) {
  URL.revokeObjectURL(target[attribute]);
  target[attribute] = URL.createObjectURL(blob);
}
