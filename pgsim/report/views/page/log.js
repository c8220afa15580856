// A line is its text, or a list of pieces: each a text and its classes.
const textOf = (line) => typeof line === "string" ? line : line.map(([text]) => text).join("");
const isNote = (line) => typeof line !== "string" && line[0][1] === "note";

// Shows the lines that hold `wanted`, and says how many. A note of missing text always stays.
function showLog(element, lines, wanted) {
  const matches = (line) => textOf(line).toLowerCase().includes(wanted.toLowerCase());
  const shown = lines.filter((line) => isNote(line) || matches(line));
  const content = new DocumentFragment();
  let unstyled = "";
  shown.forEach((line, index) => {
    unstyled += index ? "\n" : "";
    for (const [text, className] of typeof line === "string" ? [[line]] : line) {
      if (className) {
        content.append(unstyled, Object.assign(document.createElement("span"), {className, textContent: text}));
      }
      unstyled = className ? "" : unstyled + text;
    }
  });
  element.replaceChildren(content, unstyled);
  const count = shown.filter((line) => !isNote(line)).length;
  const unsearched = lines.some(isNote) ? "; what is left out was not searched" : "";
  return wanted && `${count} ${count === 1 ? "line matches" : "lines match"}${unsearched}`;
}
