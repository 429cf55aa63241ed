// Decodes the binary data that blobs.py stores.

async function inflateBlob(blobId) {
  const text = atob(data.blobs[blobId]);
  const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// Converts a PackedLabels record to a label map, whose `values` are in row-major order.
async function decodeLabels({ blob_id, shape: [height, width] }) {
  const { buffer } = await inflateBlob(blob_id);
  const arrayTypesByItemSize = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array };
  const values = new arrayTypesByItemSize[buffer.byteLength / (height * width)](buffer);
  for (let i = width; i < values.length; i++) values[i] ^= values[i - width];
  return { values, width, height };
}

const decodeFloats = async (blobId) => new Float32Array((await inflateBlob(blobId)).buffer);
const decodeJpeg = (blobId) => loadImage(`data:image/jpeg;base64,${data.blobs[blobId]}`);

// Converts an object to a Map, applying the async function `decode` to each value.
async function decodeValues(object, decode) {
  return new Map(await Promise.all(Object.entries(object).map(async ([key, value]) => [key, await decode(value)])));
}

async function decodePanelView({ labels, region_count, measurements, candidates }) {
  return {
    regionCount: region_count,
    labelMap: await decodeLabels(labels),
    measurements: await decodeValues(measurements, decodeFloats),
    candidates: candidates && { base: await decodeLabels(candidates.base), lookups: await decodeLabels(candidates.lookups) },
  };
}

async function decodeCardView({ plane, window, shape, jpeg_blob_id, ground_truths, panels }) {
  return {
    plane,
    window,
    shape,
    image: await decodeJpeg(jpeg_blob_id),
    groundTruths: await Promise.all(ground_truths.map(decodeLabels)),
    panels: await decodeValues(panels, decodePanelView),
  };
}
