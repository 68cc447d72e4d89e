// The review list. Each verdict goes to the stream as feedback, like any other.

import { request, whileOpen } from "./daemon.js";
import { element, visible } from "./dom.js";

const REFRESH_MS = 3000;
const ITEMS_LISTED = 20; // As in review.py.
const section = document.getElementById("review");
const [list, notice, message, template] = ["ol", ".notice", "[role=status]", "template"].map(
  (selector) => section.querySelector(selector),
);

/** Ids are each tenant's own. */
const keyOf = ({ tenant, id }) => JSON.stringify([tenant, id]);

/** By key. A card that has its verdict stays here until the daemon stops listing its item. */
const cards = new Map();

class Card {
  constructor({ id, tenant, text, features, predictions, suggestions, reason }) {
    this.id = id;
    this.tenant = tenant;
    this.node = template.content.firstElementChild.cloneNode(true);
    this.other = this.node.querySelector("input");
    const content = [text, Object.keys(features ?? {}).join(", ")].filter(Boolean).join("\n");
    this.node.querySelector(".content").textContent = visible(content);
    const note = [tenant, id, reason].filter(Boolean).join(" · ");
    this.node.querySelector(".note").textContent = visible(note);

    const proposed = [...predictions, ...suggestions];
    const ticked = Math.max(predictions.length, 1);
    proposed.forEach(({ label, score }, rank) => this.addChoice(label, rank < ticked, score));
    this.proposed = proposed.map(({ label }) => label);

    this.node.addEventListener("keydown", (event) => this.onKey(event));
    this.node.querySelector(".accept").addEventListener("click", () => this.accept());
    this.node.querySelector(".change").addEventListener("click", () => this.change());
    this.node.querySelector(".reject").addEventListener("click", () => this.reject());
  }

  get boxes() {
    return [...this.node.querySelectorAll("[type=checkbox]")];
  }

  addChoice(label, checked, score) {
    const box = element("input", { type: "checkbox", value: label, checked });
    const key = element("kbd", {}, String(this.boxes.length + 1));
    const note = element("small", {}, score?.toFixed(2) ?? "");
    const choice = element("label", {}, box, key, element("bdi", {}, label), note);
    this.node.querySelector(".choices").append(choice);
  }

  takeTypedLabel() {
    const label = this.other.value.trim();
    const box = this.boxes.find(({ value }) => value === label);
    if (box) box.checked = true;
    else if (label) this.addChoice(label, true);
    this.other.value = "";
  }

  change() {
    for (const box of this.boxes) box.checked = false;
    this.other.focus();
  }

  accept() {
    this.takeTypedLabel();
    const labels = this.boxes.filter(({ checked }) => checked).map(({ value }) => value);
    if (labels.length) this.send({ labels }, `is ${labels.join(", ")}`);
    else message.textContent = "Tick or type a label, or reject them all.";
  }

  reject() {
    const verdict = this.proposed.length ? { rejected: this.proposed } : { labels: [] };
    this.send(verdict, "has none of those labels");
  }

  /** The card stays until the broker has the verdict, so that none is lost unseen. */
  async send(verdict, summary) {
    if (this.node.ariaBusy === "true") return;
    this.node.ariaBusy = "true";
    message.textContent = "Sending…";
    try {
      await request("v1/events", { id: this.id, tenant: this.tenant, ...verdict });
      message.textContent = visible(`Sent: ${this.id} ${summary}.`);
      this.remove();
    } catch (failure) {
      message.textContent = `Not sent. ${failure.message}`;
    }
    this.node.ariaBusy = "false";
  }

  get isInUse() {
    return this.node.contains(document.activeElement);
  }

  remove() {
    if (this.isInUse) (this.node.nextElementSibling ?? this.node.previousElementSibling)?.focus();
    this.node.remove();
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const action = event.target === this.other ? this.typingAction(event) : this.cardAction(event);
    if (!action) return;
    event.preventDefault();
    action();
  }

  typingAction({ key }) {
    if (key !== "Enter" && key !== "Escape") return undefined;
    return () => {
      if (key === "Enter") this.takeTypedLabel();
      this.node.focus();
    };
  }

  cardAction({ key, repeat, target }) {
    if (key === "j" || key === "ArrowDown") return () => this.node.nextElementSibling?.focus();
    if (key === "k" || key === "ArrowUp") return () => this.node.previousElementSibling?.focus();
    if (repeat) return undefined; // A key that is held down must not judge items unseen.
    if (/^[1-9]$/.test(key)) return () => this.boxes[key - 1]?.click();
    if (key === "Enter" && target.tagName !== "BUTTON") return () => this.accept();
    return { a: () => this.accept(), c: () => this.change(), r: () => this.reject() }[key];
  }
}

/**
 * The list holds still for whoever reads it: cards are added at the end, and only as there is room.
 * An item that is missing from a full answer may just have been pushed out by newer ones.
 */
function show(items) {
  const listed = new Set(items.map(keyOf));
  for (const [key, card] of cards) {
    const isJudged = !card.node.isConnected || (items.length < ITEMS_LISTED && !card.isInUse);
    if (listed.has(key) || !isJudged) continue;
    card.remove();
    cards.delete(key);
  }
  const room = ITEMS_LISTED - list.children.length;
  for (const item of items.filter((item) => !cards.has(keyOf(item))).slice(0, room)) {
    cards.set(keyOf(item), new Card(item));
    list.append(cards.get(keyOf(item)).node);
  }
}

whileOpen(section, REFRESH_MS, async () => {
  try {
    show(JSON.parse(await request("v1/review")));
    notice.textContent = list.children.length ? "" : "Nothing waits for review.";
  } catch (failure) {
    notice.textContent = failure.message;
  }
});
