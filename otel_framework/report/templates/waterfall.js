// Draws the chosen step. All that came from the job goes in as text.
const source = document.getElementById("steps");
const steps = JSON.parse(source.textContent);
const section = document.getElementById("waterfall");
const chooser = section.querySelector("select");

const longest = (step) => Math.max(1, ...step.ranks.map((rank) => rank.spans[0][3]));

function draw() {
  const step = steps[chooser.selectedIndex];
  const area = section.querySelector("div");
  area.replaceChildren();
  for (const { rank, stack, spans } of step.ranks) {
    const table = add(area, "table");
    for (const [depth, name, start, length, detail, error] of spans) {
      const row = add(table, "tr", { title: [name, detail, error].filter(Boolean).join("\n") });
      const label = add(row, "td", { textContent: name });
      label.style.paddingLeft = `${depth * 14}px`;
      add(label, "small", { textContent: [depth ? detail : `rank ${rank}`, error].filter(Boolean).join(", ") });
      add(row, "td", { className: "n", textContent: duration(length) });
      const bar = add(add(row, "td"), "div", { className: error ? "bar failed" : "bar" });
      bar.dataset.phase = name;
      bar.style.marginLeft = `${(100 * start) / longest(step)}%`;
      bar.style.width = `${(100 * length) / longest(step)}%`;
    }
    if (stack) add(area, "pre", { textContent: `While it was overdue:\n${stack}` });
  }
}

function choose(number) {
  const index = steps.findIndex((step) => String(step.number) === number);
  if (index >= 0) chooser.selectedIndex = index;
  draw();
}

for (const step of steps) {
  const why = [...new Set(step.ranks.map((rank) => rank.kept.replace("_", " ")))].join(", ");
  add(chooser, "option", { textContent: `${step.kind} step ${step.number}: ${duration(longest(step))} (${why})` });
}
chooser.selectedIndex = Math.max(0, steps.findLastIndex((step) => step.kind === "train") - 1);
chooser.addEventListener("change", draw);
for (const dot of document.querySelectorAll("circle[data-step]")) {
  dot.addEventListener("click", () => {
    choose(dot.dataset.step);
    section.scrollIntoView();
  });
}
choose(source.dataset.opening);
