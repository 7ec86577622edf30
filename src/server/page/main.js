// Asks for the status every few seconds, and shows the chosen table's cards.

import { activity } from "./activity.js";
import { chosen, faults } from "./address.js";
import { NeedsToken, encode, forgetToken, hasToken, setToken, readStatus, takeTokenFromLink } from "./api.js";
import { Card } from "./cards.js";
import { serviceFacts, serviceProblems, summary, tableLink, verdict } from "./health.js";
import { operations } from "./operations.js";
import { fill } from "./patch.js";
import { revert } from "./revert.js";
import { rewind } from "./rewind.js";
import { diff, rows } from "./rows.js";
import { usable } from "./time.js";
import { transactions } from "./transactions.js";
import { versions } from "./versions.js";
import { el, empty, input, link, notice, set } from "./view.js";

const POLL = 3000;
const ROW_TYPES = ["service", "table", "export", "partition", "problem", "doubt", "warning", "waiting"];
const VIEWS = [
  { label: "Changes", cards: { activity, transactions, revert, versions, operations, rewind } },
  { label: "Rows on a day", name: "rows", cards: { rows, versions } },
  { label: "Compare two days", name: "diff", cards: { diff, versions } },
];

const part = (id) => document.getElementById(id);
const alone = (title, ...contents) => el("section.card.alone", el("h1", title), contents);
const cards = Object.entries(Object.assign({}, ...VIEWS.map((view) => view.cards))).map(
  ([id, parts]) => new Card(part(id), parts),
);
/** The rows of the last status by their type, with its `time`, and the `failure` of any later try. */
let status = {};
let timer;
let scrollOnLoad = history.state?.scrollY;

function showVerdict(table) {
  const { tone, words } = verdict(status, table?.time_zone ?? "UTC");
  fill(part("verdict"), el("p", words));
  part("verdict").className = tone;
  const mark = ["error", "warning"].includes(tone) ? "⚠ " : "";
  document.title = `${mark}${table ? `${table.table} · ` : ""}zipper`;
}

async function showTable(table, choices) {
  const view = VIEWS.find((it) => it.name === choices.view);
  const tab = (it) => set(link("a", { view: it.name }, it.label), { ariaCurrent: it === view ? "page" : null });
  const ignored = faults().map(([name, value]) => notice("warning", `The address's ${name}=${value} was ignored.`));
  fill(part("top"), summary(status, table), ignored);
  fill(part("views"), VIEWS.map(tab));
  cards.forEach(({ element }) => (element.hidden = !view.cards[element.id]));
  if (document.hidden) return;
  // A transaction may span tables, so an operation on any of them can change a plan.
  const operation = status.table.reduce((newest, it) => Math.max(newest, it.last_operation), 0);
  const context = { table, choices, operation, service: status.service[0] };
  await Promise.all(cards.map((card) => card.element.hidden || card.update(context)));
  // After a reload, the browser itself tries before there is anything to scroll.
  if (scrollOnLoad) scrollTo(0, scrollOnLoad);
  scrollOnLoad = null;
}

function show() {
  const [choices, tables] = [chosen(), status.table ?? []];
  const table = tables.find((it) => it.table === (choices.table ?? tables[0].table));
  if (status.time || status.failure) showVerdict(table);
  if (!status.time) return;
  fill(
    part("tables"),
    tables.map((it) => tableLink(status, it, it === table)),
  );
  fill(part("service"), serviceFacts(status));
  fill(part("problem"), serviceProblems(status));
  part("table").hidden = !table;
  if (table) {
    // The first table may be another by the time that a shared URL is opened.
    const named = [encode({ table: table.table }), location.hash.slice(1)].filter(Boolean).join("&");
    if (!choices.table) history.replaceState(null, "", `#${named}`);
    showTable(table, choices);
  } else if (tables.length) {
    fill(part("top"), alone("No such table", empty("There is no table ", el("bdi", choices.table), ".")));
  } else {
    fill(part("top"), alone("No tables yet", empty("A table shows here once its first change arrives.")));
  }
}

function askForToken(error) {
  const field = set(input("token", "Token"), { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(field.value.trim());
    poll();
  };
  const why = notice(hasToken() ? "error" : "plain", error.message);
  forgetToken();
  status = {};
  cards.forEach((card) => card.forget());
  ["verdict", "tables", "service", "problem"].forEach((id) => fill(part(id)));
  part("table").hidden = true;
  document.title = "zipper";
  part("top").replaceChildren(alone("Enter a token", why, set(el("form", field, el("button", "Open")), { onsubmit })));
  field.focus();
}

/** It goes on in a hidden tab, whose title tells of trouble. */
async function poll() {
  try {
    const answer = await readStatus();
    const ofType = (type) => [type, answer.rows.filter((row) => row.type === type)];
    status = { ...Object.fromEntries(ROW_TYPES.map(ofType)), time: Date.now() };
    status.table.forEach((table) => (table.time_zone = usable(table.time_zone)));
  } catch (error) {
    if (error instanceof NeedsToken) return askForToken(error);
    status.failure = error.message;
  }
  clearTimeout(timer);
  timer = setTimeout(poll, POLL);
  show();
}

addEventListener("hashchange", () => (takeTokenFromLink() ? poll() : show()));
addEventListener("beforeunload", () => history.replaceState({ scrollY }, ""));
document.addEventListener("visibilitychange", () => !document.hidden && status.time && poll());
part("skip").onclick = () => part("top").focus();
takeTokenFromLink();
poll();
