// "What to fix next": tables that the daemon draws. They name labels, so they need the token.

import { request, whileOpen } from "./daemon.js";
import { parse, update } from "./dom.js";

const REFRESH_MS = 15_000;
const section = document.getElementById("advice");
const notice = section.querySelector(".notice");

whileOpen(section, REFRESH_MS, async () => {
  try {
    const tables = parse(await request("advice.html"));
    update(section.querySelector(".row"), tables);
    notice.textContent = "";
  } catch (failure) {
    notice.textContent = failure.message;
  }
});
