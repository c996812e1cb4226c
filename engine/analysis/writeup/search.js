for (const sample of document.querySelectorAll(".sample")) {
  const [words, verdict] = sample.querySelectorAll("input, select");
  const items = [...sample.querySelectorAll(".item")].map((node) => ({
    node,
    text: node.textContent.toLowerCase(),
    verdicts: node.dataset.verdicts.split(" "),
    disagree: node.dataset.disagree === "1",
  }));
  const filter = () => {
    const wanted = words.value.toLowerCase().split(/\s+/);
    let shown = 0;
    for (const { node, text, verdicts, disagree } of items) {
      const kind = verdict.value;
      const fits = kind === "disagree" ? disagree : !kind || verdicts.includes(kind);
      node.hidden = !(fits && wanted.every((word) => text.includes(word)));
      shown += !node.hidden;
    }
    sample.querySelector("output").textContent = `${shown} of ${items.length}`;
  };
  words.addEventListener("input", filter);
  verdict.addEventListener("change", filter);
  filter();
}
