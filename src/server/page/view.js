// Builds elements, and keeps what is chosen in the URL's fragment. A string only ever becomes text.

import { encode } from "./api.js";

/** `kind` is a tag and its classes, as in "p.muted". */
export function el(kind, ...contents) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  element.append(...present(contents));
  return element;
}

const present = (contents) => contents.flat(Infinity).filter((it) => it || it === 0);

export const set = (element, properties) => Object.assign(element, properties);

/** Keeps the keyboard's place across a refresh. */
export function fill(element, ...contents) {
  const focused = element.contains(document.activeElement) && document.activeElement.href;
  element.replaceChildren(...present(contents));
  const again = [...element.querySelectorAll("a")].find((other) => other.href === focused);
  again?.focus({ preventScroll: true });
}

export function chosen() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  return { ...Object.fromEntries(fragment), key: fragment.getAll("key") };
}

export const address = (changes) => `#${encode({ ...chosen(), ...changes })}`;

/** Other choices may have been made since it was drawn, so a click works its address out afresh. */
export function link(kind, changes, ...contents) {
  const element = set(el(kind, contents), { href: address(changes) });
  return set(element, { onclick: () => void (element.href = address(changes)) });
}

/** A form that puts what `changes` makes of its inputs' values into the fragment. */
export function form(inputs, button, changes) {
  return set(el("form", inputs, el("button", button)), {
    onsubmit(event) {
      event.preventDefault();
      location.hash = address(changes(inputs.map((input) => input.value)));
    },
  });
}

export function input(name, label, value) {
  const properties = { name, placeholder: label, ariaLabel: label, defaultValue: value ?? "" };
  return set(el("input"), { ...properties, spellcheck: false, autocomplete: "off" });
}

export const grouped = (count) => BigInt(count).toLocaleString("en-US");

export const counted = (count, noun) => `${grouped(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

/** The service's messages mark commands with backticks, and put the remedy on a line of its own. */
export function notice(kind, message) {
  const line = (text) => text.split("`").map((part, index) => (index % 2 ? el("code", part) : part));
  return el(`div.notice.${kind}`, message.split("\n").map((text) => el("p", line(text))));
}

export const notes = (answer) => answer.notes.map((note) => notice("warning", note));

export const empty = (...contents) => el("p.empty", contents);

/** A row's value. NULL and "" are told from the texts that look like them. */
export function value(it) {
  if (it === null || it === undefined) return el("span.null", "NULL");
  return it === "" ? el("span.null", "empty") : el("bdi.value", it);
}

export function facts(pairs) {
  const fact = ([name, content]) => el("div", el("dt", name), el("dd", content));
  return el("dl.facts", pairs.filter(([, content]) => content).map(fact));
}
