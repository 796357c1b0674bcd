// Transcripts are built when they are opened, and only ever as text nodes.
function appendElement(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function buildTranscripts(details) {
  const { question, gold, episodes } = JSON.parse(details.querySelector("script").textContent);
  const getOptionLabel = (episode) => `${episode.budget}, rollout ${episode.rollout + 1}`;
  appendElement(details, "pre", question);
  if (gold) appendElement(details, "pre", `Gold answer: ${gold}`);
  const select = appendElement(details, "select");
  select.ariaLabel = "Budget and rollout";
  for (const label of new Set(episodes.map(getOptionLabel))) appendElement(select, "option", label);
  const columns = appendElement(details, "div", "", "columns");
  select.onchange = () => {
    columns.replaceChildren();
    for (const episode of episodes.filter((episode) => getOptionLabel(episode) === select.value)) {
      const column = appendElement(columns, "div");
      const score = episode.score === null ? "" : `, score ${Math.round(episode.score)}`;
      const heading = appendElement(column, "h3");
      if (episode.passed !== null) appendElement(heading, "span", ...(episode.passed ? ["✓ ", "pass"] : ["✗ ", "fail"]));
      heading.append(`${episode.arm}: ${episode.outcome}${score}, ${episode.tokens} tokens`);
      for (const [role, text] of episode.parts) appendElement(column, "pre", text, role);
    }
  };
  select.onchange();
}

document.addEventListener("toggle", ({ target }) => target.querySelector("select") || buildTranscripts(target), true);
document.querySelectorAll("details[open]").forEach(buildTranscripts);
