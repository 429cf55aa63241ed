// The table of all images: search, sorting, paging, and links to overlays and exports.

const PAGE_SIZE = 15;
const normalizeName = (text) => text.normalize().toLowerCase();

// An image index is the image's position among the sorted names.
class ImageTable {
  // `record` is an ImageTable of image_table.py.
  static async load(record, hasFileLinks) {
    const decodeSet = async (blobId) => new Set(await decodeFloats(blobId));
    const decodeColumn = async (column) => ({ ...column, values: await decodeFloats(column.blob_id) });
    const decodeMethod = async (method) => ({ ...method, unsegmented: await decodeSet(method.unsegmented_blob_id) });
    const nameBytes = await inflateBlob(record.names_blob_id);
    const nameOffsets = [0];
    nameBytes.forEach((byte, offset) => {
      if (byte === 0) nameOffsets.push(offset + 1);
    });
    return Object.assign(new ImageTable(), {
      nameBytes,
      nameOffsets,
      hasFileLinks,
      names: new TextDecoder().decode(nameBytes).split("\0").slice(0, -1),
      outlierReasons: record.outlier_reasons,
      failedIndices: await decodeSet(record.failed_blob_id),
      columns: await Promise.all(record.columns.map(decodeColumn)),
      methods: await Promise.all(record.methods.map(decodeMethod)),
    });
  }

  // Returns the indices of the images whose names contain every word of `query`: exact matches
  // first, then by `column` (`sign` 1 ascending, -1 descending), then by name.
  findImages(query, { column, sign }) {
    const names = (this.normalizedNames ??= this.names.map(normalizeName));
    const normalizedQuery = normalizeName(query).trim();
    const words = normalizedQuery.split(/\s+/);
    const matches = [...names.keys()].filter((index) => words.every((word) => names[index].includes(word)));
    const sortKeys = new Float32Array(names.length).map((_, index) => {
      const isExactMatch = names[index] === normalizedQuery || names[index].endsWith(`/${normalizedQuery}`);
      if (normalizedQuery && isExactMatch) return -Infinity;
      const key = column ? sign * column.values[index] : 0;
      return Number.isNaN(key) ? Infinity : key;
    });
    return matches.sort((a, b) => sortKeys[a] - sortKeys[b] || a - b);
  }

  getMethodsWithResult(imageIndex) {
    return this.methods.filter((method) => !method.unsegmented.has(imageIndex));
  }

  // URLs are built from the raw bytes of the name, which need not be UTF-8.
  createLinks(imageIndex, methodName) {
    const method = this.hasFileLinks && this.methods.find(({ name }) => name === methodName);
    if (!method) return [];
    const encodeByte = (byte) => (byte < 128 ? encodeURIComponent(String.fromCharCode(byte)) : `%${byte.toString(16)}`);
    const bytes = this.nameBytes.subarray(this.nameOffsets[imageIndex], this.nameOffsets[imageIndex + 1] - 1);
    const path = `${encodeURIComponent(method.name)}/${Array.from(bytes, encodeByte).join("").replaceAll("%2F", "/")}`;
    return Object.entries(method.suffixes)
      .filter(([format]) => !method.missing_exports[format].includes(imageIndex))
      .map(([format, suffix]) => createElement("a", { href: `${format}/${path}${suffix}` }, format === "overlays" ? "overlay" : format));
  }
}

function initImageTable(table) {
  const section = queryOne("#image-table");
  const searchInput = queryOne("#search");
  const sortSelect = queryOne("#sort-order");
  const pageButtons = queryAll("[data-page-step]", section);
  const sortOrders = [
    ...table.columns.flatMap((column) => [
      { title: `${column.title}: highest`, column, sign: -1 },
      { title: `${column.title}: lowest`, column, sign: 1 },
    ]),
    { title: "Name" },
  ];
  sortSelect.append(...sortOrders.map(({ title }) => new Option(title)));
  const titles = ["Image", ...table.columns.map(({ title }) => title), ...(table.hasFileLinks ? ["Files"] : [])];
  queryOne("thead tr", section).append(...titles.map((title) => createElement("th", {}, title)));

  let matches = [];
  let pageStart = 0;
  const showPage = (start) => {
    if (start >= 0 && start < matches.length) pageStart = start;
    const indices = matches.slice(pageStart, pageStart + PAGE_SIZE);
    queryOne("tbody", section).replaceChildren(...indices.map((index) => createImageRow(table, index)));
    labelCells(section);
    const range = `${formatNumber(pageStart + 1, 0)}–${formatNumber(pageStart + indices.length, 0)}`;
    const status = matches.length ? `${range} of ${formatCount(matches.length, "image")}` : "No image name matches.";
    queryOne("[role=status]", section).textContent = status;
    for (const button of pageButtons) button.hidden = matches.length <= PAGE_SIZE;
  };
  const updateMatches = () => {
    matches = table.findImages(searchInput.value, sortOrders[sortSelect.selectedIndex]);
    showPage(0);
  };
  searchInput.oninput = sortSelect.oninput = updateMatches;
  searchInput.onkeydown = ({ key }) => {
    if (key === "Enter") queryOne("tbody th > :is(a, button)", section)?.click();
  };
  for (const button of pageButtons) button.onclick = () => showPage(pageStart + PAGE_SIZE * button.dataset.pageStep);
  updateMatches();
}

function createImageRow(table, imageIndex) {
  const [method] = table.getMethodsWithResult(imageIndex);
  const links = table.createLinks(imageIndex, method?.name);
  let name = table.names[imageIndex];
  if (queryOne(`#image-${imageIndex}`)) name = createElement("a", { href: `#image-${imageIndex}` }, name);
  else if (links.length) name = createElement("button", { onclick: () => showOverlayDialog(table, imageIndex) }, name);
  const heading = createElement("th", {}, name);
  const reasons = table.outlierReasons[imageIndex];
  if (reasons) heading.append(createElement("p", { className: "reasons" }, reasons));
  if (table.failedIndices.has(imageIndex)) heading.append(" ", createElement("a", { href: "#failures", className: "error" }, "failed"));
  const cells = table.columns.map(({ values, decimals }) => createElement("td", {}, formatNumber(values[imageIndex], decimals)));
  if (table.hasFileLinks) cells.push(createElement("td", { className: "wide" }, createElement("span", { className: "links" }, ...links)));
  return createElement("tr", {}, heading, ...cells);
}

// Shows an image that has no card, from its overlay files in the output directory.
async function showOverlayDialog(table, imageIndex) {
  const dialog = queryOne("dialog");
  const panels = await Promise.all(
    table.getMethodsWithResult(imageIndex).map(async ({ name }) => {
      const figure = queryOne("#image-table template").content.firstElementChild.cloneNode(true);
      const links = table.createLinks(imageIndex, name);
      const overlay = links[0]?.textContent === "overlay" && (await loadImage(links[0].href));
      queryOne("b", figure).append(name);
      queryOne(".links", figure).append(...links);
      if (!overlay) queryOne(".frame", figure).remove();
      return { figure, overlay };
    }),
  );
  queryOne("h3", dialog).textContent = table.names[imageIndex];
  queryOne(".panels", dialog).replaceChildren(...panels.map(({ figure }) => figure));
  dialog.style.setProperty("--columns", Math.ceil(Math.sqrt(panels.length)));
  const overlayPanels = panels.filter(({ overlay }) => overlay);
  queryAll("[data-zoom]", dialog).forEach((button) => (button.hidden = !overlayPanels.length));
  dialog.showModal();
  if (!overlayPanels.length) return;
  const draw = () => overlayPanels.forEach(({ figure, overlay }) => drawImage(queryOne("canvas", figure), viewport, overlay));
  const viewport = new Viewport(dialog, { draw });
  viewport.setImage(overlayPanels[0].overlay);
  viewport.updateLayout();
  draw();
  viewport.frames[0].focus();
}
