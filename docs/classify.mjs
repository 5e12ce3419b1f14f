// Prints a single-label bundle's scores, in its base domain, for the last window of the audio on standard input.
//   ffmpeg -i bark.wav -ac 1 -ar 16000 -f f32le - | node classify.mjs BUNDLE
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";

const folder = process.argv[2];
const manifest = JSON.parse(readFileSync(`${folder}/bundle.json`));
const { front_end: settings, info, domains } = manifest.content;
const range = (count, make = (i) => i) => Array.from({ length: count }, (_, i) => make(i));
const sum = (values) => values.reduce((a, b) => a + b, 0);
const dot = (a, b) => a.reduce((total, x, i) => total + x * b[i], 0);
const rowsOf = (flat, width) => range(flat.length / width, (i) => Array.from(flat.slice(i * width, (i + 1) * width)));
const columnsOf = (rows) => rows[0].map((_, j) => rows.map((row) => row[j]));

function stored(stem, suffix) {
  const name = Object.keys(manifest.files).find((x) => x.startsWith(`${stem}-`) && x.endsWith(suffix));
  return new Uint8Array(readFileSync(`${folder}/${name}`));
}

function safetensors(stem) {
  const bytes = stored(stem, ".safetensors");
  const start = 8 + new DataView(bytes.buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(bytes.slice(8, start)));
  return (name) => {
    const { dtype, data_offsets: [from, to] } = header[name];
    return Array.from(new { F32: Float32Array, I16: Int16Array }[dtype](bytes.buffer.slice(start + from, start + to)));
  };
}

// 1. The front end: one row of features for each frame.
const frontEnd = safetensors("front_end");
const filters = columnsOf(rowsOf(frontEnd("filter_bank"), settings.bands));
const [mean, deviation] = [frontEnd("mean"), frontEnd("deviation")];
const { frame_length: length, frame_hop: hop, fft_size: size, bands, preemphasis } = settings;
const logMel = settings.kind === "log-mel";
const hann = range(length, (n) => 0.5 - 0.5 * Math.cos((2 * Math.PI * n) / (logMel ? length : length - 1)));
const waves = range(size / 2 + 1, (k) => [Math.cos, Math.sin].map((f) => range(length, (n) => f((2 * Math.PI * k * n) / size))));
const centres = filters.map((filter) => dot(filter, range(filter.length)) / sum(filter));
const levelWeights = centres.map((centre, b) => {
  const [below, above] = [Math.max(b - 1, 0), Math.min(b + 1, bands - 1)];
  const emphasis = 1 + preemphasis ** 2 - 2 * preemphasis * Math.cos((2 * Math.PI * centre) / size);
  return (2 * (centres[above] - centres[below])) / (above - below) / sum(filters[b]) / emphasis / dot(hann, hann);
});
const cosines = range(settings.coefficients, (k) =>
  range(bands, (b) => Math.sqrt((k ? 2 : 1) / bands) * Math.cos((Math.PI * k * (b + 0.5)) / bands)));

function features(samples, frame) {
  const first = (frame + 1) * hop - length;
  const windowed = hann.map((w, n) => w * ((samples[first + n] ?? 0) - preemphasis * (samples[first + n - 1] ?? 0)));
  const power = waves.map(([cos, sin]) => (dot(windowed, cos) ** 2 + dot(windowed, sin) ** 2) / size);
  const mel = filters.map((filter) => Math.max(dot(filter, power), settings.power_floor));
  const log = mel.map(Math.log);
  const broad = rowsOf(log, bands / 8).map((group) => sum(group) / group.length);
  const row = [...(logMel ? log : []), ...cosines.map((c) => dot(c, log)), ...broad, Math.log(dot(mel, levelWeights))];
  return row.map((x, i) => (x - mean[i]) / deviation[i]);
}

// 2. The backbone, in one pass. To stream, feed each `NAME_next` output back as the input `NAME`.
const { graph } = info;
const stride = logMel ? 32 : 8;
const samples = new Float32Array(new Uint8Array(readFileSync(0)).buffer);
const silentSteps = 64;
const silence = features([], 0);
const heard = range(Math.floor(samples.length / hop / stride) * stride, (frame) => features(samples, frame));
const frames = [...range(silentSteps * stride, () => silence), ...heard];
const inputs = graph.input_bands * graph.input_channels;
const session = await ort.InferenceSession.create(stored("backbone", ".onnx"));
const feeds = { features: new ort.Tensor("float32", frames.flatMap((row) => row.slice(0, inputs)), [frames.length, inputs]) };
for (const { name, shape } of session.inputMetadata.filter((port) => port.name in info.context_zeros)) {
  feeds[name] = new ort.Tensor("uint8", new Uint8Array(shape.reduce((a, b) => a * b)).fill(info.context_zeros[name]), shape);
}
const { taps } = await session.run(feeds);

// 3. The embedding: moments over the window's steps, weighted by loudness and evenly.
const inWindow = (steps) => columnsOf(steps.slice(-graph.window));
const byStep = rowsOf(frames.map((row) => row.slice(-settings.coefficients - 9)), stride).map(columnsOf);
const means = byStep.map((step) => step.map((column) => sum(column) / stride));
const spreads = byStep.map((step, s) => step.map((column, c) => Math.sqrt(sum(column.map((x) => (x - means[s][c]) ** 2)) / stride)));
const changes = means.slice(1).map((step, s) => step.map((x, c) => Math.abs(x - means[s][c])));
const [level, spread, change, tap] = [means, spreads, changes, rowsOf(taps.data, taps.dims[1])].map(inWindow);
const loudness = level.at(-1).map((x) => Math.exp(0.6 * deviation.at(-1) * x));
const [loud, even] = [loudness.map((x) => x / sum(loudness)), loudness.map(() => 1 / graph.window)];
const average = (weights, columns) => columns.map((column) => dot(weights, column));
const scatter = (weights, columns) =>
  columns.map((column) => Math.sqrt(Math.abs(dot(weights, column.map((x) => x * x)) - dot(weights, column) ** 2) + 1e-3));
const root = (values) => values.map((x) => Math.sqrt(x + 1e-3));
const unfolded = root([...average(loud, tap), ...scatter(loud, tap)]);
const learned = Math.floor(unfolded.length / Math.ceil(unfolded.length / 512));
const layers = Math.floor(unfolded.length / learned);
const embedding = [
  ...range(learned, (i) => sum(range(layers, (k) => unfolded[k * learned + i])) / Math.sqrt(layers)),
  ...root([...average(loud, [...spread, ...change]), ...scatter(loud, [...level, ...spread, ...change])]),
  ...root([...average(even, spread), ...scatter(even, [...level, ...spread])]),
  ...average(loud, level),
  ...average(even, level),
];

// 4. The head: a linear discriminant under the shrunk covariance, times how familiar the sound is.
const domain = safetensors("domain0");
const table = (name) => domain(`table/${name}`);
const [centre, credits, variance] = ["centre", "credits", "learned_variance"].map(table);
const centred = (vector) => vector.map((x, i) => x - centre[i]);
const prototypes = rowsOf(table("means"), centre.length).map(centred);
const free = Math.max(sum(table("counts")) - prototypes.length, 1);
const [views, examples] = ["view_covariance", "scatter"].map((name) => {
  const [triangle, scale] = [table(name), table(`${name}_deviation`)];
  return (i, j) => (triangle[(i * (i + 1)) / 2 + j] / 32767) * scale[i] * scale[j];
});
const { head } = domains[0];
const shrinkage = head.shrinkage_examples / (head.shrinkage_examples + free);
const cholesky = [];
for (const i of range(centre.length)) {
  const row = (cholesky[i] = []);
  for (const j of range(i + 1)) {
    let value = views(i, j) + examples(i, j) / free;
    if (i === j) value += (value + head.variance_floor + head.learned_ridge * (variance[i] ?? 0)) * shrinkage;
    value -= dot(row, cholesky[j]);
    row.push(i === j ? Math.sqrt(value) : value / cholesky[j][j]);
  }
}
const whiten = (vector) => vector.reduce((done, x, i) => [...done, (x - dot(done, cholesky[i])) / cholesky[i][i]], []);
const point = whiten(centred(embedding));
const [places, labels] = [prototypes.map(whiten), domains[0].prototypes];
const logits = places.map((p, i) => {
  const limits = places.map((q, j) =>
    [null, labels[i]].includes(labels[j])
      ? Infinity
      : credits[j] + (head.most_of_a_gap * sum(p.map((x, k) => (x - q[k]) ** 2))) / 2);
  const credit = labels[i] === null ? 0 : Math.min(credits[i], ...limits);
  return (dot(p, point) - dot(p, p) / 2 + credit) / head.temperature;
});
const best = logits.indexOf(Math.max(...logits));
const axes = columnsOf(rowsOf(table("whitening"), 96));
const [a, b] = [centred(embedding), prototypes[best]].map((vector) => axes.map((axis) => dot(axis, vector)));
const agreement = Math.max(table("agreements")[best], head.least_agreement);
const [doubtful, fair] = [head.doubtful_share * agreement ** 3, head.even_share * agreement];
const familiarity = 1 / (1 + 9 ** ((fair - dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b))) / (fair - doubtful)));
const odds = logits.map((x) => Math.exp(x - logits[best]));
const scores = new Map();
labels.forEach((label, i) => {
  if (label !== null) scores.set(label, (scores.get(label) ?? 0) + (familiarity * odds[i]) / sum(odds));
});
console.log(JSON.stringify(Object.fromEntries(scores)));
