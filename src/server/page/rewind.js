// What a rewind to the chosen moment would do, and the command that does it.

import { command } from "./shell.js";
import { choiceForm, el, empty, facts, figures, grouped, moment, notes } from "./view.js";

function hold({ table, service }) {
  return [
    el("p.muted", "The table is held at ", moment(table, table.held_at), ". To apply the later changes:"),
    command(service, "resume", [["table", table.table]]),
  ];
}

export const rewind = {
  depends: ({ to }) => [to],

  head: (_, choices) => [el("h2", "Rewind plan"), choiceForm(choices, { to: "A date or a time" }, "Plan")],

  async body(context) {
    const { table, choices, service, read } = context;
    if (!choices.to) {
      return table.held_at
        ? hold(context)
        : empty("A rewind holds back all that came after a moment, good changes too.");
    }
    const [answer, span] = await Promise.all(["rewind-plan", "span"].map((view) => read(view, { to: choices.to })));
    const [[plan], [{ to }]] = [answer.rows, span.rows];
    if (table.held_at === plan.to) return hold(context);
    const days = plan.dates_affected?.split("..").map((it) => (it.includes("T") ? moment(table, it) : it));
    return [
      figures(plan, ["versions_dropped", "rows_reopened", "changes_held", "keys_affected"]),
      facts([
        ["Back to", moment(table, to)],
        ["Versions amended", plan.versions_amended !== "0" && grouped(plan.versions_amended)],
        ["Affects", days && [days[0], " to ", days[1]]],
        ["Sample keys", plan.sample_keys],
      ]),
      notes(table, answer),
      el("p.muted", "This page changes nothing. To rewind, run this where the service runs:"),
      command(service, "rewind", [
        ["table", table.table],
        ["to", to],
      ]),
    ];
  },
};
