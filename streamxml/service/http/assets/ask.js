// "Try the model": predict and explain the labels of a typed text.

import { request } from "./daemon.js";
import { element } from "./dom.js";

const section = document.getElementById("try");
const [input, message, table] = ["input", "[role=status]", "table"].map((selector) =>
  section.querySelector(selector),
);
let latestQuestion = 0;

function row({ label, score, because = [] }) {
  const reasons = because.map(({ name }) => element("code", {}, name));
  if (reasons.length === 0) reasons.push(element("span", { className: "note" }, "no single word"));
  return element(
    "tr",
    {},
    element("td", {}, label),
    element("td", { className: "score" }, element("meter", { value: score }), score.toFixed(2)),
    element("td", {}, ...reasons),
  );
}

function show(note, predictions = []) {
  table.tBodies[0].replaceChildren(...predictions.map(row));
  table.hidden = predictions.length === 0;
  message.textContent = note;
}

function noteOn(predictions) {
  if (predictions.length === 0) return "The model is not sure enough of any label for this text.";
  if (predictions.some(({ because }) => because?.length)) return "";
  return "No single word decides: the model knows none of them, or many say the same.";
}

async function ask(event) {
  event.preventDefault();
  const question = ++latestQuestion;
  if (!input.value.trim()) return show("Type some text first, such as an item's title.");
  show("Asking…");
  const tenant = event.target.elements.tenant?.value;
  try {
    const answer = await request("v1/predict?explain=true", { text: input.value, tenant });
    const { predictions } = JSON.parse(answer);
    if (question === latestQuestion) show(noteOn(predictions), predictions);
  } catch (failure) {
    if (question === latestQuestion) show(failure.message);
  }
}

section.querySelector("form").addEventListener("submit", ask);
