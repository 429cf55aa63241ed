// Shared helpers. User text enters the DOM only as text nodes, never as HTML.

const data = JSON.parse(document.getElementById("data").textContent);
const queryOne = (selector, parent = document) => parent.querySelector(selector);
const queryAll = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Without `decimals`, formats three significant digits or all integer digits.
function formatNumber(value, decimals = null) {
  if (!Number.isFinite(value)) return "–";
  if (decimals === null && Math.abs(value) < 100) return value.toLocaleString("en", { maximumSignificantDigits: 3 });
  return value.toLocaleString("en", { minimumFractionDigits: decimals ?? 0, maximumFractionDigits: decimals ?? 0 });
}

const formatCount = (count, noun) => `${formatNumber(count, 0)} ${noun}${count === 1 ? "" : "s"}`;

// Resolves to an <img>, or to null if `src` cannot be loaded.
function loadImage(src) {
  return new Promise((resolve) => {
    const image = createElement("img", { src, onload: () => resolve(image), onerror: () => resolve(null) });
  });
}

function addFileLinks() {
  document.body.classList.add("has-file-links");
  for (const fileName of queryAll("[data-file]")) {
    fileName.after(createElement("a", { href: fileName.textContent }, fileName.textContent));
  }
}

// On a narrow screen each table row is a block, in which a cell shows its column title.
function labelCells(parent) {
  for (const cell of queryAll("td", parent)) {
    cell.dataset.label = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
  }
}

for (const button of queryAll(".copyable button")) {
  button.onblur = () => (button.textContent = "Copy");
  button.onclick = async () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code); // allows a manual copy if clipboard access is denied
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  };
}

addEventListener("beforeprint", () => {
  const collapsed = queryAll("details:not([open])");
  const toggleDetails = () => collapsed.forEach((details) => details.toggleAttribute("open"));
  toggleDetails();
  addEventListener("afterprint", toggleDetails, { once: true });
});
