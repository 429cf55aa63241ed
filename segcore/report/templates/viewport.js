// Zoom, pan and cursor, synchronised across the frames that show one image.

const MAX_SCALE = 32; // CSS pixels per image pixel
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOM_FACTORS = { "+": 2, "=": 2, "-": 0.5, 0: 0 }; // a factor of 0 zooms to fit

// Points are [x, y]: an `imagePoint` in pixels of the displayed image, a `framePoint` in CSS pixels.
class Viewport {
  cursor = null; // { frame, imagePoint }

  // Calls `listener.draw` after a zoom or pan, and `listener.onCursorMove` after a cursor move.
  constructor(root, listener) {
    Object.assign(this, { root, listener, frames: queryAll(".frame", root) });
    for (const frame of this.frames) {
      this.#addPointerHandlers(frame);
      frame.onwheel = (event) => this.#onWheel(frame, event);
      frame.onkeydown = (event) => this.#onKeyDown(frame, event);
      frame.ondblclick = (event) => this.zoomBy(event.shiftKey ? 0.5 : 2, getEventPoint(frame, event));
      frame.onblur = () => this.#setCursor(null);
    }
    for (const button of queryAll("[data-zoom]", root)) {
      button.onclick = () => this.zoomBy(Number(button.dataset.zoom));
    }
  }

  // `downsampling` is the number of source pixels per pixel of `image`, along one axis.
  setImage(image, downsampling = 1) {
    const imageSize = [image.naturalWidth, image.naturalHeight];
    if (String(imageSize) !== String(this.imageSize)) Object.assign(this, { imageSize, zoom: 1, centre: [0, 0] });
    this.downsampling = downsampling;
  }

  // Reads the frame size, and clamps zoom and centre to the image. Call it before drawing.
  updateLayout() {
    this.frameSize = [this.frames[0].clientWidth || 1, this.frames[0].clientHeight || 1];
    const fitScale = Math.min(...this.frameSize.map((size, axis) => size / this.imageSize[axis]));
    this.zoom = clamp(this.zoom, 1, Math.max(2, MAX_SCALE / fitScale));
    this.scale = fitScale * this.zoom;
    this.centre = this.imageSize.map((size, axis) => {
      const halfExtent = Math.min(this.frameSize[axis] / this.scale, size) / 2;
      return clamp(this.centre[axis], halfExtent, size - halfExtent);
    });
    this.root.classList.toggle("zoomed", this.zoom > 1);
    queryOne(".magnification", this.root).textContent = `${formatNumber((100 * this.scale) / this.downsampling, 0)}%`;
  }

  toImagePoint(framePoint) {
    return framePoint.map((value, axis) => this.centre[axis] + (value - this.frameSize[axis] / 2) / this.scale);
  }

  toFramePoint(imagePoint) {
    return imagePoint.map((value, axis) => (value - this.centre[axis]) * this.scale + this.frameSize[axis] / 2);
  }

  // Zooms and pans so that the pixel at the frame point `from` moves to the frame point `to`.
  zoomBy(factor, from = this.frameSize.map((size) => size / 2), to = from) {
    const anchor = this.toImagePoint(from);
    this.zoom *= factor;
    this.updateLayout();
    this.centre = anchor.map((value, axis) => value - (to[axis] - this.frameSize[axis] / 2) / this.scale);
    this.updateLayout();
    this.#setCursor(this.cursor);
    this.drawRequest ??= requestAnimationFrame(() => {
      this.drawRequest = null;
      this.listener.draw();
    });
  }

  #setCursor(cursor) {
    this.cursor = cursor;
    const [x, y] = cursor ? this.toFramePoint(cursor.imagePoint) : [-99, -99];
    this.frames.forEach((frame) => (frame.style = `--x: ${x}px; --y: ${y}px`));
    this.listener.onCursorMove?.();
  }

  // One pointer pans, and two pinch to zoom.
  #addPointerHandlers(frame) {
    const activePoints = new Map(); // by pointer ID
    const measureGesture = () => {
      const [first, second = first] = activePoints.values();
      const distance = Math.hypot(first[0] - second[0], first[1] - second[1]) || 1;
      return { distance, midpoint: first.map((value, axis) => (value + second[axis]) / 2) };
    };
    const moveCursor = (event) => this.#setCursor({ frame, imagePoint: this.toImagePoint(getEventPoint(frame, event)) });
    frame.onpointerdown = (event) => {
      frame.setPointerCapture(event.pointerId);
      activePoints.set(event.pointerId, getEventPoint(frame, event));
    };
    frame.onpointermove = (event) => {
      if (!activePoints.has(event.pointerId)) return moveCursor(event);
      const before = measureGesture();
      activePoints.set(event.pointerId, getEventPoint(frame, event));
      const after = measureGesture();
      this.cursor = null;
      this.zoomBy(after.distance / before.distance, before.midpoint, after.midpoint);
    };
    frame.onlostpointercapture = (event) => activePoints.delete(event.pointerId);
    frame.onclick = moveCursor; // touch input has no hover
    frame.onmouseleave = () => this.#setCursor(null);
  }

  // The wheel scrolls the page, unless the frame has focus or Ctrl is pressed.
  #onWheel(frame, event) {
    const capturesWheel = frame.matches(":focus") && (this.zoom > 1 || event.deltaY < 0);
    if (!capturesWheel && !event.ctrlKey) return;
    event.preventDefault();
    this.zoomBy(2 ** -clamp(event.deltaY / 100, -0.5, 0.5), getEventPoint(frame, event));
  }

  #onKeyDown(frame, event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const framePoint = this.toFramePoint(this.cursor?.imagePoint ?? this.centre);
    if (event.key in ZOOM_FACTORS) {
      this.zoomBy(ZOOM_FACTORS[event.key], framePoint);
    } else if (event.key in ARROW_DIRECTIONS) {
      const step = event.shiftKey ? 50 : 10;
      const target = framePoint.map((value, axis) => value + ARROW_DIRECTIONS[event.key][axis] * step);
      const clamped = target.map((value, axis) => clamp(value, 5, this.frameSize[axis] - 5));
      this.zoomBy(1, target, clamped); // pans once the cursor reaches an edge of the frame
      this.#setCursor({ frame, imagePoint: this.toImagePoint(clamped) });
    } else return;
    event.preventDefault();
  }
}

// Returns the event's [x, y] in CSS pixels from the top left of `element`.
function getEventPoint(element, event) {
  const { left, top } = element.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}
