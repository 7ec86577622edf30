// Keeps a card up to date. A card's `head` and `body` draw it, `depends` lists the choices that they
// use, and `answers`, if it has one, those that should bring it into sight.

import { Unanswered, read } from "./api.js";
import { fill } from "./patch.js";
import { inZone } from "./time.js";
import { el, notice, set } from "./view.js";

/** A card rests this many times as long as it took, so that an open tab is a small load. */
const REST = 20;
/** A card that will rest for longer says that it is out of date. */
const LONG_REST = 10_000;

export class Card {
  constructor(element, parts) {
    const [header, content] = [el("header"), el("div.content")];
    const again = set(el("button", "Refresh"), { onclick: () => this.load() });
    const outdated = set(el("p.outdated", "This may be out of date.", again), { hidden: true });
    element.append(header, outdated, content);
    Object.assign(this, { element, parts, header, outdated, content });
  }

  forget() {
    this.reading?.abort();
    this.subject = this.context = null;
    fill(this.header);
    fill(this.content);
  }

  /** `context` has the `table`, the `choices`, the `service`, and the newest `operation` on any table. */
  update(context) {
    const { table, choices, operation } = context;
    if (this.context?.table.table !== table.table) this.forget();
    const answers = (it) => JSON.stringify(this.parts.answers?.(it));
    this.isAskedFor ||= this.context !== null && answers(choices) !== answers(this.context.choices);
    const isSameHistory = operation === this.context?.operation;
    this.context = context;
    const subject = JSON.stringify([operation, this.parts.depends(choices, table)]);
    if (subject !== this.subject) {
      this.subject = subject;
      fill(this.header, this.parts.head(table, choices));
      this.content.ariaBusy = "true";
      return this.load(isSameHistory ? this.known : undefined);
    }
    const isStale = this.failure || (this.changes !== table.changes && !this.parts.ignoresChanges);
    if (!isStale || this.reading) return;
    if (Date.now() >= this.restsUntil) return this.load();
    this.outdated.hidden = this.restsUntil - Date.now() < LONG_REST;
  }

  /** `known` holds answers to use again, since a new choice often leaves the costly reads the same. */
  async load(known = new Map()) {
    this.reading?.abort();
    const [{ table }, began, { signal }] = [this.context, Date.now(), (this.reading = new AbortController())];
    const answers = new Map();
    const reader = (of) => async (view, parameters) => {
      const question = JSON.stringify([view, parameters]);
      const { changes, answer } = known.get(question) ?? { ...table, answer: await read(of, view, parameters, signal) };
      answers.set(question, { changes, answer });
      return answer;
    };
    const readers = { read: reader(table), readService: reader(null) };
    let failure;
    const body = await this.parts.body({ ...this.context, ...readers }).catch((error) => {
      failure = error;
      return notice("error", inZone(error.message, table.time_zone));
    });
    if (signal.aborted) return;
    // Waiting for a service that was away is no measure of the read.
    const rest = (failure instanceof Unanswered ? 0 : REST) * (Date.now() - began);
    const { changes } = [...answers.values()].find((it) => it.changes !== table.changes) ?? table;
    Object.assign(this, { failure, changes, known: answers, reading: null, restsUntil: Date.now() + rest });
    fill(this.content, body);
    this.content.ariaBusy = null;
    this.outdated.hidden = true;
    if (this.isAskedFor) this.element.scrollIntoView({ block: "nearest" });
    this.isAskedFor = false;
  }
}
