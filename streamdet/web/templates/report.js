const byId = (id) => document.getElementById(id);
// Letter case, accents and separators do not matter in a search.
const folded = (text) => text.normalize("NFKD").toLowerCase().replace(/[^\p{L}\p{N}\n]/gu, "");

function element(className, text) {
  return Object.assign(document.createElement("span"), { className, textContent: text });
}

function listAll() {
  const list = byId("rows"), pattern = list.firstElementChild.cloneNode(true);
  const rows = JSON.parse(byId("slots").textContent), step = Math.max(list.children.length, 200);
  let found = rows, texts;

  function made([verdict, reasons, slots]) {
    const row = pattern.cloneNode(true);
    row.dataset.verdict = verdict;
    for (const [name, text] of Object.entries(slots)) row.querySelector(`[data-slot=${name}]`).textContent = text;
    row.querySelector("[data-slot=reasons]").replaceChildren(
      ...reasons.map(([tag, text]) => {
        const reason = element("reason", "");
        reason.append(...(tag ? [element("tag", tag), " "] : []), text);
        return reason;
      }),
    );
    return row;
  }

  function showMore() {
    list.append(...found.slice(list.children.length, list.children.length + step).map(made));
    const [shown, all] = [list.children.length, found.length].map((count) => count.toLocaleString("en"));
    byId("count").textContent = (shown === all ? all : `${shown} of ${all}`) + (found === rows ? "" : " found");
    byId("more").hidden = shown === all;
  }

  byId("more").addEventListener("click", showMore);
  byId("search").addEventListener("input", ({ target }) => {
    texts ??= rows.map(([, reasons, slots]) => folded([...Object.values(slots), ...reasons.flat()].join("\n").replaceAll("·", "\n")));
    const wanted = folded(target.value);
    found = wanted ? rows.filter((_, place) => texts[place].includes(wanted)) : rows;
    list.replaceChildren();
    showMore();
  });
}

if (byId("rows")) listAll();
