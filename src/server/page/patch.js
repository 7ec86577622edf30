// Changes what is shown in place, so that a refresh keeps scrolling, focus, selection and typing.

export const present = (contents) => contents.flat(Infinity).filter((it) => it || it === 0);

const kind = (node) => `${node.nodeName}.${node.classList?.[0]}`;

/** Listeners move to the element that stays, so they must find theirs through the event. */
export function fill(element, ...contents) {
  const wanted = present(contents).map((it) => (it instanceof Node ? it : new Text(it)));
  const spare = [...element.childNodes];
  const kept = wanted.map((node) => {
    const index = spare.findIndex((old) => kind(old) === kind(node));
    return index < 0 ? node : patch(spare.splice(index, 1)[0], node);
  });
  spare.forEach((old) => old.remove());
  kept.forEach((node, index) => {
    if (element.childNodes[index] !== node) element.insertBefore(node, element.childNodes[index]);
  });
}

function patch(old, node) {
  if (node instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    // Whether a `details` is open is the reader's choice.
    if (value === old.getAttribute(name) || name === "open") continue;
    if (value === null) old.removeAttribute(name);
    // The content security policy forbids the attribute, but not the property.
    else if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
    if (name === "value") old.value = node.value;
  }
  Object.assign(old, { onclick: node.onclick, onsubmit: node.onsubmit });
  fill(old, [...node.childNodes]);
  return old;
}
