// Shows the sections that the chosen kind of tool uses, and any that already hold something.
addEventListener("DOMContentLoaded", () => {
  const kind = document.getElementById("id_kind");
  if (!kind) return;
  const update = () => {
    for (const section of document.querySelectorAll("fieldset.for-kind")) {
      const filled = [...section.querySelectorAll("input[type=text], textarea, select")].some((field) => field.value);
      section.hidden = !filled && !section.classList.contains(`kind-${kind.value}`);
    }
  };
  kind.addEventListener("change", update);
  update();
});
