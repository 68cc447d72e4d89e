// Refresh the figures, and keep the one badge that says how the daemon is.

import { giveUp } from "./daemon.js";
import { parse, update } from "./dom.js";

const REFRESH_MS = 1000;
const TIMEOUT_MS = 3000;
const byId = (id) => document.getElementById(id);
let lastAnswer = new Date();

/** Return the new figures, or null if whatever answers is not the daemon. */
async function fetchFigures() {
  try {
    const response = await fetch("figures.html", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const figures = parse(await response.text());
    return figures?.id === "figures" ? figures : null;
  } catch {
    return null;
  }
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function showState(fault, note) {
  byId("state").className = fault ? "bad" : "good";
  setText(byId("state"), fault || "ready");
  setText(byId("staleness"), note);
}

async function refresh() {
  const figures = await fetchFigures();
  document.body.classList.toggle("stale", !figures);
  if (figures) {
    lastAnswer = new Date();
    byId("login").hidden = !("asksToken" in figures.dataset);
    byId("review").hidden = !("hasReview" in figures.dataset);
    const isHeld = update(byId("figures"), figures);
    showState(figures.dataset.fault, isHeld ? "The figures that you have selected are paused." : "");
  } else {
    giveUp();
    showState("not answering", `These figures are from ${lastAnswer.toLocaleTimeString()}.`);
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);
