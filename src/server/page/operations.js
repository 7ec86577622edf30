// What operators have done to the table, the newest first.

import { command } from "./shell.js";
import { inZone } from "./time.js";
import { el, empty, notice, when } from "./view.js";

const MOST_OPERATIONS = 5;
const UNDOABLE = ["revert", "rewind", "resume"];

function item(table, { command, detail, time, user, reason }) {
  const by = el("p.muted", when(table, time), " · ", el("bdi", user), reason && [" · ", el("bdi", reason)]);
  return el("li.operation", el("p", el("b", command), " ", el("bdi", inZone(detail, table.time_zone))), by);
}

export const operations = {
  depends: () => [],
  ignoresChanges: true,

  head: () => el("h2", "Operations"),

  async body({ table, service, readService }) {
    if (!table.last_operation) return empty("Nothing has been reverted, rewound or loaded.");
    const { rows, truncated } = await readService("log", {});
    if (truncated) return notice("warning", "The log is too long for the page: use `zipper log`.");
    const own = rows.filter((row) => `, ${row.tables}, `.includes(`, ${table.table}, `)).reverse();
    return [
      el(
        "ol",
        own.slice(0, MOST_OPERATIONS).map((row) => item(table, row)),
      ),
      own.length > MOST_OPERATIONS &&
        el("p.muted", `and ${own.length - MOST_OPERATIONS} more in `, el("code", "zipper log")),
      UNDOABLE.includes(own[0]?.command) && [
        el("p.muted", `To take that ${own[0].command} back:`),
        command(service, "undo", [["table", table.table]]),
      ],
    ];
  },
};
