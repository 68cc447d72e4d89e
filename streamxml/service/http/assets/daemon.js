// Requests to the daemon. Paths are relative, so the page works under a proxy's prefix.

const TIMEOUT_MS = 40_000;
const login = document.getElementById("login");
const token = document.getElementById("token");
let outage = new AbortController();

/**
 * Return the text of a successful answer, or throw an error whose message is fit to show.
 * With a `body`, the request is a POST of its JSON.
 */
export async function request(path, body) {
  if (/[^ -~]/.test(token.value)) throw new Error("A token has only ASCII characters.");
  const options = {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token.value ? { Authorization: `Bearer ${token.value}` } : {},
    signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), outage.signal]),
  };
  let response, text;
  try {
    response = await fetch(path, options);
    text = await response.text();
  } catch {
    throw new Error("The daemon is not answering.");
  }
  if (response.ok) return text;
  throw new Error(explain(response, text));
}

function explain(response, text) {
  if (response.status === 401) {
    login.hidden = false;
    return token.value ? "The token is wrong." : "Enter the token at the top of the page.";
  }
  const isOurs = response.headers.get("Content-Type") === "application/json";
  return isOurs ? `Refused: ${JSON.parse(text).error}.` : "The daemon is not answering.";
}

/** End every request that is pending, since the daemon is known not to answer. */
export function giveUp() {
  outage.abort();
  outage = new AbortController();
}

/** Call `load` now and then while a <details> is open, and whenever a token is entered. */
export function whileOpen(details, intervalMs, load) {
  let isLoading = false;
  async function loadOnce() {
    if (isLoading || !details.open || details.hidden) return;
    isLoading = true;
    await load().finally(() => (isLoading = false));
  }
  details.addEventListener("toggle", loadOnce);
  login.addEventListener("submit", loadOnce);
  setInterval(loadOnce, intervalMs);
  loadOnce();
}

login.addEventListener("submit", (event) => event.preventDefault());
