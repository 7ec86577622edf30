// What a rewind to the chosen moment would do, and the commands that do it.

import { columnsHit, minuteSpan } from "./activity.js";
import { read } from "./api.js";
import { clock } from "./time.js";
import { el, empty, facts, form, grouped, input, notes, set } from "./view.js";

/** A word as a POSIX shell needs it. Control characters are spelt out, as a terminal acts on them. */
function quoted(word) {
  if (/^[\w./:@+,-]+$/.test(word)) return word;
  if (!/[\x00-\x1f\x7f]/.test(word)) return `'${word.replaceAll("'", "'\\''")}'`;
  const octal = (it) => `\\${it.charCodeAt(0).toString(8).padStart(3, "0")}`;
  return `$'${word.replace(/[\x00-\x1f\x7f'\\]/g, octal)}'`;
}

/** A value that starts with a dash must not be taken for a flag. */
const flag = ([name, value]) => `--${name}${value.startsWith("-") ? "=" : " "}${quoted(value)}`;

function command(name, flags, service) {
  const elsewhere = service.data_dir === "zipper-data" ? [] : [["data-dir", service.data_dir]];
  const words = [...flags, ...elsewhere].map((it) => [" ", el("span", flag(it))]);
  const code = el("code", `zipper ${name}`, words);
  const button = el("button", "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    // Only a secure origin has a clipboard. On any other, the text is left selected.
    await navigator.clipboard?.writeText(code.textContent);
    button.textContent = navigator.clipboard ? "Copied" : "Selected";
  };
  return el("div.command", code, set(button, { type: "button" }));
}

/** The resume that leaves out the chosen minute, or just the one column that it mostly hit. */
async function cure(table, minute, service) {
  const [counts] = (await read(table, "changes", { by: "minute", ...minuteSpan(minute) })).rows;
  if (!counts) return null;
  const hits = columnsHit([counts]).filter(([, count]) => 2 * count > Number(counts.changes));
  const time = clock(minute, table.time_zone);
  const names = hits.map(([name], index) => [index > 0 && ", ", el("code", name)]);
  const what = hits.length ? [`what ${time} did to `, names] : `any change of ${time}`;
  const skip = [["skip", `${counts.first}..${counts.last}`], ...hits.map(([name]) => ["column", name])];
  return [
    el("p.muted", "Then carry on without ", what, ":"),
    command("resume", [["table", table.table], ...skip], service),
  ];
}

export const plan = {
  depends: ({ to, minute }) => [to, minute],

  head: (_, { to }) => [
    el("h2", "Rewind plan"),
    form([input("to", "A date or an instant", to)], "Plan", ([it]) => ({ to: it.trim() || null })),
  ],

  async body(table, { to, minute }, service) {
    if (!to) return empty("Choose a minute above, or enter a moment to go back to.");
    const isUndone = minute && Date.parse(to) < Date.parse(minute);
    const [answer, resume] = await Promise.all([
      read(table, "rewind-plan", { to }),
      isUndone && cure(table, minute, service),
    ]);
    const [it] = answer.rows;
    const counts = ["versions_dropped", "rows_reopened", "changes_held", "keys_affected"];
    const about = [
      ["Method", it.method],
      ["Versions amended", it.versions_amended !== "0" && grouped(it.versions_amended)],
      ["Affects", it.dates_affected?.replace("..", " to ")],
      ["Sample keys", it.sample_keys],
    ];
    return [
      el("div.figures", facts(counts.map((name) => [name.replace("_", " "), grouped(it[name])]))),
      facts(about),
      notes(answer),
      el("p.muted", "This page changes nothing. To rewind, run this where the service runs:"),
      command("rewind", [["table", table.table], ["to", it.to]], service),
      resume,
    ];
  },
};
