// What all of rrun's pages share. Text from `data` only ever becomes text nodes.
"use strict";

const byId = id => document.getElementById(id);
// Characters that change the direction of text are shown as their bytes, as on the console.
const spelled = hex =>
  encodeURI(String.fromCharCode(parseInt(hex, 16))).toLowerCase().replaceAll("%", "\\\\x");
const data = JSON.parse(byId("data").textContent.replace(
  /\\\\|\\u(061c|200[ef]|202[a-e]|206[6-9])/g, (all, hex) => hex ? spelled(hex) : all));

const compareText = new Intl.Collator("en", { numeric: true }).compare;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function showTime(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${+seconds.toPrecision(3)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

const plural = (count, word) => `${count.toLocaleString("en")} ${word}${count === 1 ? "" : "s"}`;
const joined = (separator, ...parts) => parts.filter(Boolean).join(separator);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
