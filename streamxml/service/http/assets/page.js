"use strict";

const REFRESH_MS = 1000;
const byId = (id) => document.getElementById(id);
let latestQuestion = 0;

async function refresh() {
  try {
    const response = await fetch("figures.html");
    if (!response.ok) throw new Error(response.statusText);
    byId("figures").innerHTML = await response.text();
    byId("offline").hidden = true;
  } catch {
    byId("offline").hidden = false;
  }
  setTimeout(refresh, REFRESH_MS);
}

// Labels and words come from the stream, so they only ever enter the page as text nodes.
function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function row({ label, score, because = [] }) {
  const meter = Object.assign(element("meter"), { value: score });
  return element(
    "tr",
    element("td", label),
    element("td", meter, score.toFixed(2)),
    element("td", ...because.map(({ name }) => element("code", name))),
  );
}

function show(predictions, message) {
  byId("answer").tBodies[0].replaceChildren(...predictions.map(row));
  byId("answer").hidden = predictions.length === 0;
  byId("message").textContent = message;
}

async function ask(event) {
  event.preventDefault();
  const question = ++latestQuestion;
  const token = byId("token").value;
  let answer;
  try {
    const response = await fetch("v1/predict?explain=true", {
      method: "POST",
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      body: JSON.stringify({ text: byId("text").value }),
    });
    answer = await response.json();
  } catch (error) {
    answer = { error: error.message };
  }
  if (question !== latestQuestion) return;
  const { predictions = [], error } = answer;
  show(predictions, error ?? (predictions.length ? "" : "The model has no label for this text."));
}

byId("ask").addEventListener("submit", ask);
setTimeout(refresh, REFRESH_MS);
