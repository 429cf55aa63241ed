// An image's card in the gallery. Its panels share one view and one Viewport.

const TOOLTIP_OFFSET = 18; // CSS pixels from the cursor
const getCheckedIndex = (selector, parent) => Number(queryOne(`${selector} :checked`, parent)?.value ?? 0);
const parseHexColour = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));

// Returns a colour for each label from 0, given the class ID of each label from 1.
function getClassColours(legend, classIds) {
  const getColour = (classId) => legend[classId] && parseHexColour(legend[classId].colour);
  return classIds && [null, ...Array.from(classIds, getColour)];
}

// Along one axis, puts the tooltip after the cursor if it fits within `limit`, else before it.
function getTooltipStart(cursor, size, limit) {
  const after = cursor + TOOLTIP_OFFSET;
  return Math.max(0, after + size < limit ? after : cursor - TOOLTIP_OFFSET - size);
}

class Card {
  needsRedraw = false; // set when the overlay style or the size changes

  // `record` is a Card of card.py, and `views` are its decoded views.
  constructor(article, record, views) {
    Object.assign(this, { article, record, views, viewport: new Viewport(article, this) });
    const panelClasses = { source: SourcePanel, "ground-truth": GroundTruthPanel, result: ResultPanel };
    this.panels = queryAll("figure", article).map((figure) => new panelClasses[figure.classList[0]](figure, this));
    queryAll("fieldset", article).forEach((fieldset) => (fieldset.oninput = () => this.draw()));
    queryOne(".enlarge", article).onclick = ({ target }) => {
      target.ariaPressed = article.classList.toggle("enlarged");
      article.scrollIntoView({ block: "nearest" });
    };
  }

  get view() {
    return this.views[getCheckedIndex(".view-choice", this.article)];
  }

  get groundTruthIndex() {
    return getCheckedIndex(".ground-truth-choice", this.article);
  }

  get groundTruth() {
    return this.view.groundTruths[this.groundTruthIndex];
  }

  draw() {
    const [left, right] = this.view.window[1];
    this.viewport.setImage(this.view.image, (right - left) / this.view.shape[1]);
    this.viewport.updateLayout();
    this.panels.forEach((panel) => panel.draw());
    this.needsRedraw = false;
  }

  // Highlights the region under the cursor, and shows its measurements in the tooltip.
  onCursorMove() {
    const { frame, imagePoint } = this.viewport.cursor ?? {};
    const rows = this.panels.flatMap((panel) => panel.updateHover(panel.frame === frame ? imagePoint : null));
    const tooltip = queryOne("#tooltip");
    tooltip.replaceChildren(...rows.flatMap(([title, value]) => [createElement("span", {}, title), createElement("b", {}, value)]));
    if (!rows.length) return;
    const [x, y] = this.viewport.toFramePoint(imagePoint);
    const { left, top } = frame.getBoundingClientRect();
    tooltip.style.left = `${scrollX + getTooltipStart(left + x, tooltip.offsetWidth, innerWidth - 16)}px`;
    tooltip.style.top = `${scrollY + getTooltipStart(top + y, tooltip.offsetHeight, innerHeight)}px`;
  }
}

// Subclasses define `caption`, and optionally `labelMap`, `groundTruthOverlay` and `getTooltipRows`.
class Panel {
  hoveredLabel = 0;

  constructor(figure, card) {
    Object.assign(this, { figure, card, frame: queryOne(".frame", figure) });
  }

  draw() {
    const { viewport, view } = this.card;
    const { labelMap, hoveredLabel } = this;
    queryOne(".caption", this.figure).textContent = this.caption;
    const context = drawImage(this.frame.firstChild, viewport, view.image);
    if (labelMap) {
      const style = OVERLAY_STYLES[queryOne(".overlay-style :checked + span").textContent](labelMap, view.image);
      drawLabels(context, viewport, { ...style, labelMap, hoveredLabel, groundTruth: this.groundTruthOverlay });
    }
    return context;
  }

  // Highlights the label at `imagePoint`, which may be null, and returns its tooltip rows.
  updateHover(imagePoint) {
    const labelMap = imagePoint && this.labelMap;
    const [x, y] = imagePoint?.map(Math.floor) ?? [];
    const label = labelMap && x >= 0 && x < labelMap.width ? (labelMap.values[y * labelMap.width + x] ?? 0) : 0;
    if (label !== this.hoveredLabel) {
      this.hoveredLabel = label;
      this.draw();
    }
    return label ? this.getTooltipRows(label) : [];
  }

  getTooltipRows() {
    return [];
  }
}

class SourcePanel extends Panel {
  get caption() {
    const { view, record, viewport } = this.card;
    const isCrop = view.window.some(([start, stop], axis) => stop - start < record.shape[axis]);
    const [rows, columns] = view.window.map(([start, stop]) => `${start}–${stop - 1}`);
    if (isCrop) return `rows ${rows}, columns ${columns}`;
    return viewport.downsampling > 1 ? "downsampled; crops are at full resolution" : "";
  }

  // An overview also shows the outline of each crop.
  draw() {
    const context = super.draw();
    const { viewport, view, views } = this.card;
    if (viewport.downsampling <= 1) return;
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 1.5, shadowColor: "#000", shadowBlur: 3 });
    context.scale(devicePixelRatio, devicePixelRatio);
    for (const crop of views.filter((other) => other !== view && other.plane === view.plane)) {
      const [rows, columns] = crop.window.map((span) => span.map((index) => index / viewport.downsampling));
      const [left, top] = viewport.toFramePoint([columns[0], rows[0]]);
      const [right, bottom] = viewport.toFramePoint([columns[1], rows[1]]);
      context.strokeRect(left, top, right - left, bottom - top);
    }
  }
}

class GroundTruthPanel extends Panel {
  constructor(figure, card) {
    super(figure, card);
    const { legend } = data.methods[queryOne(".result", card.article).dataset.method];
    for (const view of card.views) {
      view.groundTruths.forEach((labelMap, index) => {
        labelMap.isGroundTruth = true;
        labelMap.classColours = getClassColours(legend, card.record.ground_truths[index].class_ids);
      });
    }
  }

  get labelMap() {
    return this.card.groundTruth;
  }

  get caption() {
    return this.labelMap ? this.card.record.ground_truths[this.card.groundTruthIndex].caption : "shown on plane 0";
  }
}

class ResultPanel extends Panel {
  constructor(figure, card) {
    super(figure, card);
    this.methodName = figure.dataset.method;
    this.method = data.methods[this.methodName];
    this.record = card.record.panels[this.methodName];
    const element = queryOne(".slider", figure);
    this.slider = element && new CandidateSlider(element, this.record.slider, this.method.options, () => this.draw());
    for (const view of card.views) {
      const { labelMap, measurements } = view.panels.get(this.methodName);
      labelMap.hasObjects = this.method.noun === "object";
      labelMap.classColours = getClassColours(this.method.legend, measurements.get("Class"));
    }
  }

  get panelView() {
    return this.card.view.panels.get(this.methodName);
  }

  get groundTruthOverlay() {
    return queryOne("#overlay-ground-truth")?.checked && this.card.groundTruth;
  }

  get labelMap() {
    if (!this.slider?.isChanged) return this.panelView.labelMap;
    const { base, lookups } = this.panelView.candidates;
    const index = this.slider.index;
    if (this.cachedCandidate?.base !== base || this.cachedCandidate.index !== index) {
      const lookup = lookups.values.subarray(index * lookups.width);
      this.cachedCandidate = { ...base, base, index, values: base.values.map((label) => lookup[label]) };
    }
    return this.cachedCandidate;
  }

  get caption() {
    const isStack = this.card.record.plane_count > 1;
    if (this.slider?.isChanged) {
      const count = formatCount(this.record.slider.region_counts[this.slider.index], this.method.noun);
      const prefix = this.record.has_preview_candidates ? "about " : ""; // a preview omits the smallest regions
      return `${prefix}${count}${isStack ? " in this plane" : ""}`;
    }
    const total = formatCount(this.record.region_count, this.method.noun);
    return isStack ? `${formatNumber(this.panelView.regionCount, 0)} in view` : total;
  }

  draw() {
    if (this.slider) this.slider.element.hidden = !this.panelView.candidates;
    const getScore = (name) =>
      this.slider?.isChanged ? this.record.slider.scores[name]?.[this.slider.index] : this.record.scores[name];
    const scoreElements = Object.keys(this.record.scores).map((name) =>
      createElement("span", {}, `${data.score_labels[name]} `, createElement("b", {}, formatNumber(getScore(name), 2))),
    );
    queryOne(".scores", this.figure).replaceChildren(...scoreElements);
    super.draw();
  }

  getTooltipRows(label) {
    const { measurements } = this.panelView;
    if (this.slider?.isChanged) return [["Only the run's result is measured", ""]];
    if (!measurements.has("Label")) {
      return [[this.card.viewport.downsampling > 1 ? "Select a crop to see measurements" : "Not measured", ""]];
    }
    const formatters = { Label: String, Class: (classId) => this.method.legend[classId]?.name ?? "–" };
    return [...measurements].map(([title, values]) => [title, (formatters[title] ?? formatNumber)(values[label - 1])]);
  }
}

// Draws every card once, so that all can be printed. Later, only cards near the screen are redrawn.
async function initCards(imageTable) {
  const cards = new Map(); // by <article>
  const visibleArticles = new Set();
  const redrawIfNeeded = (articles) => {
    for (const article of articles) if (cards.get(article).needsRedraw) cards.get(article).draw();
  };
  const invalidateCards = (articles) => {
    for (const article of articles) cards.get(article).needsRedraw = true;
    redrawIfNeeded(visibleArticles);
  };
  const onIntersection = (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) visibleArticles.add(target);
      else visibleArticles.delete(target);
    }
    redrawIfNeeded(visibleArticles);
  };
  const intersectionObserver = new IntersectionObserver(onIntersection, { rootMargin: "400px" });
  const resizeObserver = new ResizeObserver((entries) => invalidateCards(entries.map(({ target }) => target.closest(".card"))));
  queryOne(".toolbar")?.addEventListener("input", () => invalidateCards(cards.keys()));
  addEventListener("beforeprint", () => redrawIfNeeded(cards.keys()));
  for (const [index, article] of queryAll("article.card").entries()) {
    const record = data.cards[index];
    const card = new Card(article, record, await Promise.all(record.views.map(decodeCardView)));
    cards.set(article, card);
    for (const figure of queryAll(".result", article)) {
      queryOne(".links", figure).append(...imageTable.createLinks(record.image_index, figure.dataset.method));
    }
    card.draw();
    intersectionObserver.observe(article);
    resizeObserver.observe(queryOne(".frame", article));
  }
}
