// Refuses files that are over the server's limits as soon as they are chosen, before anything is uploaded.
function excess({ files, dataset }) {
  const chosen = [...files];
  const large = chosen.find((file) => file.size > Number(dataset.maxBytes));
  if (chosen.length > Number(dataset.maxFiles)) return "There are too many files.";
  if (large) return `The file "${large.name}" is too large.`;
  return chosen.reduce((sum, file) => sum + file.size, 0) > Number(dataset.maxTotal) ? "The files are too large." : "";
}

function explain(input, message) {
  input.setCustomValidity(message);
  input.parentNode.querySelector(".error")?.remove();
  if (message) input.after(Object.assign(document.createElement("span"), { className: "banner error", role: "alert", textContent: message }));
}

document.addEventListener("change", ({ target }) => {
  if (!target.matches("input[data-limits]")) return;
  const problem = excess(target);
  explain(target, problem && `${problem} ${target.dataset.limits}`);
});
document.addEventListener("reset", ({ target }) => target.querySelectorAll("input[data-limits]").forEach((input) => explain(input, "")));
// The browser cannot point at a field in a closed section.
document.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
