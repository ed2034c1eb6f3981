// Draws each flame graph, with the callers above their callees. All that came from the job goes in as text.
for (const section of document.querySelectorAll(".flames")) {
  const ROW = 22;
  const graph = section.querySelector(".flame");
  const search = section.querySelector("input");
  const [matched, detail] = section.querySelectorAll("output");
  const step = Number(graph.dataset.step);
  const percent = (share) => `${Number((100 * share).toPrecision(share < 0.1 ? 2 : 3))}%`;
  const nodes = [];

  function build([name, share, file, children], parent, start) {
    const depth = parent ? parent.depth + 1 : 0;
    const node = { name, share, parent, start, depth, phase: depth > 1 ? parent.phase : name };
    const time = step ? `, ${duration(1e6 * step * share)} a step` : "";
    node.text = `${name}: ${percent(share)} of step time${time}${file && `, in ${file}`}`;
    node.box = add(graph, "button", { textContent: name, title: node.text, tabIndex: -1, ariaLabel: node.text });
    node.box.className = depth < 2 ? "bar phase" : file ? "bar own" : "bar";
    node.box.dataset.phase = depth ? node.phase : "other";
    node.box.style.top = `${depth * ROW}px`;
    node.box.addEventListener("click", () => zoom(node));
    node.box.addEventListener("focus", () => select(node));
    node.box.addEventListener("mouseenter", () => (detail.value = node.text));
    nodes.push(node);
    node.children = children.map((child) => build(child, node, (start += child[1]) - child[1]));
    return node;
  }

  const isWithin = (node, outer) => node === outer || Boolean(node.parent && isWithin(node.parent, outer));
  const matches = (node) => Boolean(search.value) && node.name.toLowerCase().includes(search.value.toLowerCase());

  function zoom(to) {
    for (const node of nodes) {
      const isAbove = isWithin(to, node);
      node.box.hidden = !isAbove && !isWithin(node, to);
      node.box.style.left = isAbove ? "0" : `${(100 * (node.start - to.start)) / to.share}%`;
      node.box.style.width = isAbove ? "100%" : `${(100 * node.share) / to.share}%`;
    }
    select(to);
  }

  // Only the selected box is a stop for Tab, so that Tab leaves the graph.
  function select(node) {
    selected.box.tabIndex = -1;
    (selected = node).box.tabIndex = 0;
    detail.value = node.text;
  }

  function go(node) {
    if (node?.box.hidden) zoom(root);
    node?.box.focus();
  }

  const root = build(JSON.parse(section.querySelector("script").textContent), null, 0);
  let selected = root;
  graph.style.height = `${ROW * (1 + Math.max(...nodes.map((node) => node.depth)))}px`;
  zoom(root);

  graph.addEventListener("keydown", (event) => {
    const row = nodes.filter((node) => node.depth === selected.depth && !node.box.hidden);
    const action = {
      ArrowUp: () => go(selected.parent),
      ArrowDown: () => go(selected.children.find((node) => !node.box.hidden)),
      ArrowLeft: () => go(row[row.indexOf(selected) - 1]),
      ArrowRight: () => go(row[row.indexOf(selected) + 1]),
      Escape: () => (zoom(root), go(root)),
      "/": () => search.focus(),
    }[event.key];
    if (action && !event.altKey && !event.metaKey) (event.preventDefault(), action());
  });

  // A match inside another match is not counted again.
  const outermost = (node) => (matches(node) ? [node] : node.children.flatMap(outermost));
  search.addEventListener("input", () => {
    for (const node of nodes) node.box.classList.toggle("match", matches(node));
    graph.classList.toggle("searching", Boolean(search.value));
    const share = outermost(root).reduce((sum, node) => sum + node.share, 0);
    matched.value = !search.value ? "" : share ? `${percent(share)} of step time matches` : "Nothing matches";
  });
  search.addEventListener("keydown", (event) => {
    if (event.key === "Enter") (event.preventDefault(), go(outermost(root).sort((a, b) => b.share - a.share)[0]));
  });
}
