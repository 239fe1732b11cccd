const byId = (id) => document.getElementById(id);
// Not relative to the page's own address, which may hold a password.
const address = (path) => new URL(path, location.origin + location.pathname);
const POLL_MS = 2000, PATIENCE_MS = 4000;
const shown = {};

async function ask(path, options = {}, patience = PATIENCE_MS) {
  const reply = await fetch(address(path), { ...options, signal: AbortSignal.timeout(patience) });
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

function show(parts) {
  for (const [id, html] of Object.entries(parts)) {
    const part = byId(id);
    if (!part || shown[id] === html) continue;
    // What is about to be clicked stays where it is.
    if (part.querySelector("a") && part.matches(":hover, :focus-within")) continue;
    part.innerHTML = shown[id] = html;
  }
}

function keepDoing(task) {
  const again = async () => {
    if (!document.hidden) await task().catch(() => {});
    setTimeout(again, document.hidden ? 200 : POLL_MS);
  };
  again();
}

keepDoing(async () => {
  try {
    show((await ask("parts/health")).parts);
  } catch {
    const silence = "<b>The daemon does not answer.</b> It has stopped, hangs or cannot be reached, so this page may be out of date.";
    show({ pill: '<span class="pill failing"><i></i>No answer</span>', checks: silence, banner: `<p>${silence}</p>` });
  }
});

if (byId("filters")) {
  keepDoing(async () => {
    const query = new URLSearchParams(location.search);
    query.set("seen", byId("queue").dataset.seen);
    const { parts, new: count } = await ask(`parts?${query}`, {}, 20000);
    show(parts);
    if (!count) return;
    const isIdle = !document.querySelector(".row") && document.activeElement === document.body;
    if (isIdle && !query.has("cursor")) location.reload();
    byId("new").textContent = `Show ${count.toLocaleString("en")}${count < 1000 ? "" : "+"} new`;
    byId("new").classList.remove("unseen");
  });
  const form = byId("filters");
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) {
      if (!value || value === form.elements[name].dataset.usual) formData.delete(name);
    }
  });
  document.addEventListener("change", ({ target }) => {
    if (!target.matches("select")) return;
    sessionStorage.chosen = target.name;
    form.requestSubmit();
  });
  form.elements[sessionStorage.chosen]?.focus({ preventScroll: true });
  delete sessionStorage.chosen;
}

// Verdicts. Those that were given are kept for the tab, so that they can be undone on a later page.
const given = JSON.parse(sessionStorage.given ?? "[]");
const nextLink = document.querySelector("a[rel=next]");
let saving = Promise.resolve();

function tell(text, isFault = false) {
  const toast = byId("toast");
  toast.hidden = false;
  toast.className = isFault ? "failing" : "";
  toast.firstChild.textContent = text;
  toast.lastChild.hidden = isFault || !given.length;
  sessionStorage.given = JSON.stringify(given.slice(-100));
  clearTimeout(tell.timer);
  if (!isFault) tell.timer = setTimeout(() => (toast.hidden = true), 8000);
}

function display(key, verdict) {
  const row = document.querySelector(`#queue .row[data-key="${key}"]:not(.quiet)`);
  for (const [state, change] of row ? [[row.dataset.verdict, -1], [verdict, 1]] : []) {
    const count = document.querySelector(`[data-count=${state}]`);
    if (count) count.textContent = (count.textContent.replaceAll(",", "") - -change).toLocaleString("en");
  }
  for (const item of document.querySelectorAll(`[data-key="${key}"]`)) {
    item.dataset.verdict = verdict;
    for (const word of item.querySelectorAll(".verdict")) word.textContent = verdict === "open" ? "" : verdict;
    for (const button of item.querySelectorAll("[data-give]")) button.ariaPressed = button.dataset.give === verdict;
  }
}

async function save({ key, id }, verdict) {
  try {
    // A sequence may have more digits than a number here can hold.
    const [recordKey, sequence] = key.split(" ");
    const body = `[{"id": "${recordKey}", "verdict": "${verdict}", "sequence": ${sequence}}]`;
    await ask("api/labels", { method: "POST", body }, 30000);
  } catch (error) {
    const cause = error.name === "Error" ? error.message : "the daemon does not answer";
    tell(`The verdict on ${id} was not saved: ${cause}.`, true);
    return false;
  }
  display(key, verdict);
  return true;
}

function give(item, wanted, mayWithdraw = false) {
  if (!item) return;
  if (!item.querySelector("[data-give]")) return tell(`${item.dataset.id} cannot be given a verdict.`, true);
  // The focus moves at once, so that keys can be pressed as fast as one reads.
  if (item.matches(".row") && !(mayWithdraw && item.dataset.verdict === wanted)) move(1, item, false);
  saving = saving.then(async () => {
    const { key, id, verdict: before } = item.dataset;
    const verdict = mayWithdraw && before === wanted ? "open" : wanted;
    if (!(await save({ key, id }, verdict))) return;
    given.push({ key, id, before, page: item.id === "case" ? location.href : null });
    const text = verdict === "open" ? `The verdict on ${id} is withdrawn.` : `${id} is marked as ${verdict}.`;
    tell(text);
    const isLast = item.id === "case" || (!item.nextElementSibling && !mayWithdraw);
    if (isLast && verdict !== "open" && nextLink) {
      sessionStorage.told = text;
      nextLink.click();
    }
  });
}

function undo() {
  saving = saving.then(async () => {
    const last = given.at(-1);
    if (!last || !(await save(last, last.before))) return;
    given.pop();
    const text = `Undone: ${last.id} is ${last.before === "open" ? "to be reviewed" : last.before} again.`;
    tell(text);
    document.querySelector(`#queue .row[data-key="${last.key}"]`)?.focus();
    if (last.page && byId("case") && last.page !== location.href) {
      sessionStorage.told = text;
      location.href = last.page;
    }
  });
}

function move(step, from = document.activeElement.closest("#queue .row"), mayTurn = true) {
  const rows = [...document.querySelectorAll("#queue .row")];
  const row = rows[from ? rows.indexOf(from) + step : 0];
  if (row) row.focus();
  else if (step > 0 && mayTurn) nextLink?.click();
  else if (step < 0 && byId("case")) history.back();
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.give) give(target.closest("[data-key]"), target.dataset.give, true);
  else if (target.closest("#toast button")) undo();
  if (!target.closest("#health")) byId("health").open = false;
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") {
    byId("health").open = false;
    if (target.matches("input, select")) target.blur();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select")) return;
  const item = byId("case") ?? target.closest("#queue .row");
  const action = {
    j: () => move(1),
    k: () => move(-1),
    f: () => event.repeat || give(item, "fraud"),
    h: () => event.repeat || give(item, "honest"),
    u: () => event.repeat || undo(),
    "/": () => byId("search").focus(),
    Enter: target.matches(".row") ? () => target.querySelector(".title").click() : undefined,
  }[key];
  if (!action) return;
  event.preventDefault();
  action();
});

if (sessionStorage.told) tell(sessionStorage.told);
delete sessionStorage.told;
// A page that the browser has kept would show verdicts as they were.
addEventListener("pageshow", (event) => event.persisted && location.reload());
