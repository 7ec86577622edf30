// Builds elements. A string only ever becomes text.

import { address } from "./address.js";
import { present } from "./patch.js";
import { exact, inZone, wall } from "./time.js";

/** `kind` is a tag and its classes, as in "p.muted". */
export function el(kind, ...contents) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  element.append(...present(contents));
  return element;
}

export const set = (element, properties) => Object.assign(element, properties);

/** Other choices may have been made since it was drawn, so a click works its address out afresh. */
export function link(kind, changes, ...contents) {
  const onclick = (event) => void (event.currentTarget.href = address(changes));
  return set(el(kind, contents), { href: address(changes), onclick });
}

/** A form that puts what `changes` makes of its inputs' values into the fragment. */
export function form(inputs, button, changes) {
  return set(el("form", inputs, el("button", button)), {
    onsubmit(event) {
      event.preventDefault();
      const fields = [...event.currentTarget.querySelectorAll("input")];
      location.hash = address(changes(fields.map((it) => it.value)));
    },
  });
}

/** One whose inputs are named after the choices that they make. `also` holds others to make with them. */
export function choiceForm(choices, labels, button, also = {}) {
  const names = Object.keys(labels);
  const inputs = names.map((name) => input(name, labels[name], choices[name]));
  const typed = (values) => Object.fromEntries(names.map((name, index) => [name, values[index].trim() || null]));
  return form(inputs, button, (values) => ({ ...also, ...typed(values) }));
}

export function input(name, label, value) {
  const properties = { name, placeholder: label, ariaLabel: label, defaultValue: value ?? "" };
  return set(el("input"), { ...properties, spellcheck: false, autocomplete: "off" });
}

export const grouped = (count) => BigInt(count).toLocaleString("en-US");

export const counted = (count, noun) => `${grouped(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

export const joined = (items, between = ", ") => items.map((item, index) => [index > 0 && between, item]);

/** The service's messages mark commands with backticks, and put the remedy on a line of its own. */
export function notice(kind, message) {
  const line = (text) => text.split("`").map((part, index) => (index % 2 ? el("code", part) : part));
  return el(
    `div.notice.${kind}`,
    message.split("\n").map((text) => el("p", line(text))),
  );
}

export const notes = (table, answer) => answer.notes.map((note) => notice("warning", inZone(note, table.time_zone)));

export const empty = (...contents) => el("p.empty", contents);

/** `tone` is good, warning, error or unknown. */
export const badge = (tone, text) => el(`span.badge.${tone}`, text);

/** An instant that the service wrote, on the table's clocks. */
export const when = (table, time) => set(el("time", wall(time, table.time_zone)), { title: time });

/** The same, with the fraction of a second that may matter at the end of a span. */
export const moment = (table, time) => set(el("time", exact(time, table.time_zone)), { title: time });

/** A row's value. NULL and "" are told from the texts that look like them. */
export function value(it) {
  if (it === null || it === undefined) return el("span.null", "NULL");
  return it === "" ? el("span.null", "empty") : el("bdi.value", it);
}

export const change = (before, after) => [el("del", value(before)), " → ", el("mark", value(after))];

export function facts(pairs) {
  const fact = ([name, content]) => el("div", el("dt", name), el("dd", content));
  return el("dl.facts", pairs.filter(([, content]) => content).map(fact));
}

export function figures(plan, names) {
  return el("div.figures", facts(names.map((name) => [name.replaceAll("_", " "), grouped(plan[name])])));
}

/** A table that scrolls within its card, by keyboard too. */
export function grid(kind, label, names, rows) {
  const head = el(
    "thead",
    el(
      "tr",
      names.map((name) => el("th", el("bdi", name))),
    ),
  );
  const table = el(`table.${kind}`, head, el("tbody", rows));
  return set(el("div.scrolls", table), { tabIndex: 0, role: "group", ariaLabel: label });
}

export const cells = (...contents) =>
  el(
    "tr",
    contents.map((it) => el("td", it)),
  );
