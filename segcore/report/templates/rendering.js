// Draws an image and its label overlay on a canvas, through a Viewport.

const YELLOW = [255, 235, 0];
const MAGENTA = [255, 60, 220];
const WHITE = [255, 255, 255];
const BLACK = [0, 0, 0];
const SHADOW_OPACITY = 0.4; // a shadow keeps a bright outline visible on any background

// The canvas is resized to its display size, so that outlines stay thin and sharp at any zoom.
function drawImage(canvas, viewport, image) {
  [canvas.width, canvas.height] = viewport.frameSize.map((size) => Math.round(size * devicePixelRatio));
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingEnabled = viewport.scale < 4; // at higher zoom, show individual pixels
  context.imageSmoothingQuality = "medium";
  const rectangle = [...viewport.toFramePoint([0, 0]), ...viewport.imageSize.map((size) => size * viewport.scale)];
  context.drawImage(image, ...rectangle.map((length) => length * devicePixelRatio));
  return context;
}

// `fillColours` is indexed by label. The `groundTruth` outline is offset by one line width.
function drawLabels(context, viewport, { labelMap, fillColours, opacity, desaturate, outlineColour, groundTruth, hoveredLabel }) {
  const { width, height } = context.canvas;
  const imageData = context.getImageData(0, 0, width, height);
  const pixels = imageData.data;
  const blendPixel = (i, colour, alpha) => {
    for (let c = 0; c < 3; c++) pixels[4 * i + c] += alpha * (colour[c] - pixels[4 * i + c]);
  };
  const labels = resampleToCanvas(labelMap, viewport, width, height);
  for (let i = 0; i < labels.length; i++) {
    const fillColour = labels[i] > 0 && fillColours?.[labels[i]];
    if (fillColour && desaturate) pixels[4 * i] = pixels[4 * i + 2] = pixels[4 * i + 1];
    if (fillColour) blendPixel(i, fillColour, opacity);
    if (hoveredLabel && labels[i] === hoveredLabel) blendPixel(i, WHITE, 0.35);
  }
  if (outlineColour) {
    const { before, after } = findBoundaries(labels, width);
    for (const i of before) blendPixel(i, BLACK, SHADOW_OPACITY);
    for (const i of after) blendPixel(i, outlineColour, 1);
  }
  if (groundTruth) {
    const { before } = findBoundaries(resampleToCanvas(groundTruth, viewport, width, height), width);
    for (const i of before) blendPixel(i, MAGENTA, 1);
  }
  context.putImageData(imageData, 0, 0);
}

// Returns the indices of the pixels `before` a boundary (left of or above it) and `after` it.
function findBoundaries(labels, width) {
  const [before, after] = [[], []];
  const lineWidth = Math.round(devicePixelRatio) || 1;
  for (const offset of [lineWidth, lineWidth * width]) {
    for (let i = 0; i + offset < labels.length; i++) {
      if (labels[i] === labels[i + offset] || labels[i] < 0 || labels[i + offset] < 0) continue;
      if (offset < width && (i % width) + offset >= width) continue; // wraps to the next row
      before.push(i);
      after.push(i + offset);
    }
  }
  return { before, after };
}

// Returns the label at each canvas pixel, and -1 outside the image.
function resampleToCanvas(labelMap, viewport, width, height) {
  const origin = viewport.toImagePoint([0, 0]);
  const toImageIndex = (pixel, axis) => Math.floor(origin[axis] + (pixel + 0.5) / devicePixelRatio / viewport.scale);
  const columns = new Int32Array(width).map((_, x) => toImageIndex(x, 0));
  const labels = new Int32Array(width * height).fill(-1);
  for (let y = 0; y < height; y++) {
    const rowStart = toImageIndex(y, 1) * labelMap.width;
    if (rowStart < 0 || rowStart >= labelMap.values.length) continue;
    for (let x = 0; x < width; x++) {
      if (columns[x] >= 0 && columns[x] < labelMap.width) labels[y * width + x] = labelMap.values[rowStart + columns[x]];
    }
  }
  return labels;
}

function computeMeanColours({ values, width, height }, image) {
  const context = createElement("canvas", { width, height }).getContext("2d");
  context.drawImage(image, 0, 0);
  const pixels = context.getImageData(0, 0, width, height).data;
  const sums = []; // [red, green, blue, pixel count] by label
  values.forEach((label, i) => {
    const sum = (sums[label] ??= [0, 0, 0, 0]);
    for (let c = 0; c < 3; c++) sum[c] += pixels[4 * i + c];
    sum[3]++;
  });
  return sums.map((sum) => sum.map((total) => total / sum[3]));
}

// Consecutive labels differ in hue by the golden angle.
function computeLabelColours(labelMap) {
  const computeChannel = (label, c) => 150 + 20 * (label % 3) + 62 * Math.cos(2.39996 * label + 2.094 * c);
  const length = labelMap.values.reduce((a, b) => Math.max(a, b)) + 1;
  return Array.from({ length }, (_, label) => [0, 1, 2].map((c) => computeChannel(label, c)));
}

// The options of `drawLabels` for each style in the toolbar. Colours are cached on the label map.
const OVERLAY_STYLES = {
  Outlines: (labelMap) => ({ outlineColour: labelMap.isGroundTruth ? MAGENTA : YELLOW }),
  // The image is desaturated, so that it does not tint the class colours.
  Classes: (labelMap) =>
    labelMap.classColours
      ? { fillColours: labelMap.classColours, opacity: 0.55, desaturate: true, outlineColour: labelMap.hasObjects && WHITE }
      : OVERLAY_STYLES.Outlines(labelMap),
  "Label colours": (labelMap) => ({
    fillColours: (labelMap.labelColours ??= computeLabelColours(labelMap)),
    opacity: 0.75,
    outlineColour: [40, 40, 40],
  }),
  "Mean colour": (labelMap, image) => ({
    fillColours: (labelMap.meanColours ??= computeMeanColours(labelMap, image)),
    opacity: 0.85,
    outlineColour: WHITE,
  }),
};
