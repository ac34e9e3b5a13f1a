// Keeps a page current. Everything else works without scripts.

const main = document.querySelector("main");
const freshness = document.getElementById("freshness");

// Nothing may move under a click, a selection or the keyboard's focus.
const inUse = () =>
  main.querySelector("button:hover, table a:hover, :focus-visible") || !getSelection().isCollapsed;

async function refresh() {
  const response = await fetch(location.href, { headers: { "Pgdue-Refresh": "1" } });
  if (response.status === 401) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (inUse()) return;
  main.replaceChildren(...page.querySelector("main").childNodes);
  document.title = page.title;
  freshness.textContent = page.getElementById("freshness").textContent;
  freshness.className = response.ok ? "live" : "stale";
}

(async () => {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, 2000));
    if (document.hidden || inUse()) continue;
    await refresh().catch(() => {
      freshness.textContent = "The daemon is not answering";
      freshness.className = "stale";
    });
  }
})();
