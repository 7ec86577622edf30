// Commands to copy, which work when pasted in any directory.

import { el, set } from "./view.js";

/** A word as a POSIX shell needs it. Control characters are spelt out, as a terminal acts on them. */
function quoted(word) {
  if (/^[\w./:@+,-]+$/.test(word)) return word;
  if (!/[\x00-\x1f\x7f]/.test(word)) return `'${word.replaceAll("'", "'\\''")}'`;
  const octal = (it) => `\\${it.charCodeAt(0).toString(8).padStart(3, "0")}`;
  return `$'${word.replace(/[\x00-\x1f\x7f'\\]/g, octal)}'`;
}

/** A value that starts with a dash must not be taken for a flag. */
const flag = ([name, value]) => `--${name}${value.startsWith("-") ? "=" : " "}${quoted(value)}`;

async function copy({ currentTarget: button }) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  // Only a secure origin has a clipboard. On any other, the text is left selected.
  const isCopied = await navigator.clipboard?.writeText(code.textContent).then(
    () => true,
    () => false,
  );
  button.textContent = isCopied ? "Copied" : "Selected";
}

/** `flags` are pairs of a name and a value. `output` is a file for what the command prints. */
export function command(service, name, flags, output) {
  const words = [...flags, ["data-dir", service.data_dir]].map(flag).concat(output ? `> ${output}` : []);
  const code = el(
    "code",
    `zipper ${name}`,
    words.map((word) => [" ", el("span", word)]),
  );
  const button = set(el("button", "Copy"), { type: "button", title: `Copy the ${name} command`, onclick: copy });
  return el("div.command", code, button);
}
