document.getElementById("search")?.addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const item of document.querySelectorAll("#feed [data-item]")) {
    item.hidden = !item.textContent.toLowerCase().includes(wanted);
  }
});
