const byId = (id) => document.getElementById(id);
const choices = ["group", "across", "up", "search"];
const shown = {};
let timer, latest = 0;

function show(id, html) {
  if (shown[id] === html || byId(id) === document.activeElement) return;
  // Alerts that are open stay as they are, even once newer ones have pushed them out.
  const open = [...byId(id).querySelectorAll("details[open]")];
  const focused = document.activeElement;
  byId(id).innerHTML = shown[id] = html;
  for (const item of open) {
    if (byId(item.id)) byId(item.id).replaceWith(item);
    else if (!byId("search").value) byId(id).append(item);
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const query = new URLSearchParams(choices.map((id) => [id, byId(id).value]));
  if (!byId("group").options.length) query.delete("group");
  let healthy = false;
  try {
    if (document.hidden) return;
    // Not relative to the page's address, which may hold a password.
    const reply = await fetch(`${location.origin}${location.pathname}parts?${query}`);
    const view = await reply.json();
    if (turn !== latest) return;
    for (const [id, html] of Object.entries(view.parts)) show(id, html);
    byId("stage").textContent = view.stage;
    healthy = view.healthy;
  } catch {
    byId("stage").textContent = "no answer from the daemon";
  } finally {
    if (turn === latest) timer = setTimeout(refresh, 2000);
  }
  byId("stage").className = healthy ? "pill healthy" : "pill failing";
}

for (const id of choices) {
  byId(id).addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(refresh, 200);
  });
}
byId("top").addEventListener("click", (event) => {
  if (!event.target.dataset.search) return;
  byId("search").value = event.target.dataset.search;
  byId("search").scrollIntoView({ behavior: "smooth" });
  refresh();
});
document.addEventListener("visibilitychange", refresh);
refresh();
