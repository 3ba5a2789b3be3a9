"use strict";
const element = (id) => document.getElementById(id);
// `rows` are those of labels.csv: path, label and perhaps group. The first of them have `pictures`.
const { key, header, rows, pictures, classes } = JSON.parse(element("round").textContent);
const KEYS = "1234567890abcdefghijklmnopqrstuvwxyz";

// Only rows that are blank in labels.csv take a stored label, so a correction made in a spreadsheet stands.
let given = {};
function remember(change) {
  try {
    given = JSON.parse(localStorage.getItem(key)) ?? {}; // Another tab may have added some.
    change();
    localStorage.setItem(key, JSON.stringify(given));
  } catch {
    change();
    element("note").textContent = "This browser keeps no progress for the page. Save before you leave it.";
  }
}
const labelOf = ([path, label]) => label || given[path] || "";
const picked = rows.slice(0, pictures.length);
const firstBlank = () => picked.findIndex((row) => !labelOf(row));
const allClasses = () => [...new Set([...classes, ...added])];

remember(() => {});
const added = rows.map(labelOf).filter(Boolean);
let place = picked.findLastIndex(labelOf) + 1;

function go(to) {
  place = Math.max(0, Math.min(to, picked.length));
  show();
}

function choose(name) {
  if (place === picked.length) return;
  remember(() => (given[picked[place][0]] = name));
  go(name ? place + 1 : place);
}

function show() {
  const labels = picked.map(labelOf);
  const done = labels.filter(Boolean).length;
  const isOver = place === picked.length;
  Object.assign(element("progress"), { max: picked.length, value: done });
  element("count").textContent = `${done} of ${picked.length} labelled`;
  element("stage").hidden = isOver;
  element("end").hidden = !isOver;
  element("skipped").hidden = done === picked.length;
  element("outcome").textContent = done === picked.length ? "All are labelled." : `${done} labelled, ${picked.length - done} skipped.`;
  element("back").disabled = place === 0;
  element("skip").disabled = element("name").disabled = isOver;
  element("clear").disabled = !labels[place];
  element("onward").textContent = labels[place] ? "Next" : "Skip";
  if (!isOver) {
    element("picture").src = pictures[place];
    element("caption").textContent = `Image ${place + 1} of ${picked.length}`;
  }
  element("classes").replaceChildren(...allClasses().map((name, number) => classButton(name, KEYS[number], labels)));
  element("names").replaceChildren(...allClasses().map((name) => new Option(name)));
}

function classButton(name, shortcut, labels) {
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const button = make("button", { onclick: () => choose(name), disabled: place === picked.length, ariaPressed: labels[place] === name });
  button.append(
    make("kbd", { textContent: shortcut ?? "" }),
    make("span", { className: "name", textContent: name }),
    make("span", { className: "tally", textContent: labels.filter((label) => label === name).length || "" }),
  );
  return button;
}

// As dgtf writes a cell: what a spreadsheet would run as a formula gets a leading quote.
const cell = (text) => `"${(/^\s*[=+\-@]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;

element("save").onclick = () => {
  remember(() => {});
  const lines = [header, ...rows.map((row) => row.with(1, labelOf(row)))].map((row) => `${row.map(cell).join(",")}\r\n`);
  const file = new Blob(["\ufeff", ...lines], { type: "text/csv" }); // The mark tells Excel that it is UTF-8.
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "labels.csv" }).click();
};

element("new").onsubmit = (event) => {
  event.preventDefault();
  const typed = element("name").value.trim().replace(/\s+/g, " ");
  if (!typed) return;
  const name = allClasses().find((known) => known.toLowerCase() === typed.toLowerCase()) ?? typed;
  added.push(name);
  element("name").value = "";
  element("name").blur();
  choose(name);
};

const actions = {
  ArrowLeft: (element("back").onclick = () => go(place - 1)),
  ArrowRight: (element("skip").onclick = () => go(place + 1)),
  Delete: (element("clear").onclick = () => choose("")),
  Backspace: () => choose(""),
  "+": () => element("name").focus(),
};
element("skipped").onclick = () => go(firstBlank());

document.onkeydown = (event) => {
  if (event.target === element("name")) {
    if (event.key === "Escape") element("name").blur();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const name = event.key.length === 1 && allClasses()[KEYS.indexOf(event.key.toLowerCase())];
  // A key that is held down must not label images that nobody has seen.
  const action = name ? () => event.repeat || choose(name) : actions[event.key];
  if (!action) return;
  event.preventDefault();
  action();
};

show();
