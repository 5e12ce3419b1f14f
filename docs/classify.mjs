// Runs a bundle in its base domain, on the float32 samples that come on standard input.
//   node classify.mjs BUNDLE --detect    prints each label's detector score, as a line for each step
//   node classify.mjs BUNDLE             prints the scores that name the last window, for a single-label bundle
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";

const [folder, mode] = process.argv.slice(2);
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
  return (name, ifMissing) => {
    if (!(name in header)) return ifMissing;
    const { dtype, data_offsets: [from, to] } = header[name];
    const Type = { F32: Float32Array, F64: Float64Array, I16: Int16Array, I64: BigInt64Array }[dtype];
    return Array.from(new Type(bytes.buffer.slice(start + from, start + to)), Number);
  };
}

// 1. The front end: one row of features for each frame.
const frontEnd = safetensors("front_end");
const filters = columnsOf(rowsOf(frontEnd("filter_bank"), settings.bands));
const [mean, deviation] = [frontEnd("mean"), frontEnd("deviation")];
const { frame_length: length, frame_hop: hop, fft_size: size, bands, preemphasis, magnitude, power_floor: floor } = settings;
const logMel = settings.kind === "log-mel";
const hann = range(length, (n) => 0.5 - 0.5 * Math.cos((2 * Math.PI * n) / (logMel ? length : length - 1)));
const waves = range(size / 2 + 1, (k) => [Math.cos, Math.sin].map((f) => range(length, (n) => f((2 * Math.PI * k * n) / size))));
const centres = filters.map((filter) => dot(filter, range(filter.length)) / sum(filter));
const levelWeights = centres.map((centre, b) => {
  const [below, above] = [Math.max(b - 1, 0), Math.min(b + 1, bands - 1)];
  const emphasis = 1 + preemphasis ** 2 - 2 * preemphasis * Math.cos((2 * Math.PI * centre) / size);
  const gain = sum(filters[b]) ** (magnitude ? 2 : 1);
  return (2 * (centres[above] - centres[below])) / (above - below) / gain / emphasis / dot(hann, hann);
});
const cosines = range(settings.coefficients, (k) =>
  range(bands, (b) => Math.sqrt((k ? 2 : 1) / bands) * Math.cos((Math.PI * k * (b + 0.5)) / bands)));

function features(samples, frame) {
  const first = (frame + 1) * hop - length;
  const windowed = hann.map((w, n) => w * ((samples[first + n] ?? 0) - preemphasis * (samples[first + n - 1] ?? 0)));
  const power = waves.map(([cos, sin]) => (dot(windowed, cos) ** 2 + dot(windowed, sin) ** 2) / size);
  const magnitudes = power.map(Math.sqrt);
  const mel = filters.map((filter) =>
    magnitude ? (dot(filter, magnitudes) + Math.sqrt(floor)) ** 2 : Math.max(dot(filter, power), floor));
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
const tapsByStep = rowsOf(taps.data, taps.dims[1]);
const domain = safetensors("domain0");
const root = (values) => values.map((x) => Math.sqrt(x + 1e-3));

// 3. The detectors: a logistic regression for each label, on the taps' means over the last few steps.
if (mode === "--detect") {
  const [spans, biases] = [domain("detectors/spans"), domain("detectors/biases")];
  if (!spans) throw new Error("This bundle has no detectors.");
  const weights = rowsOf(domain("detectors/weights"), spans.length * taps.dims[1]);
  for (let end = silentSteps + 1; end <= tapsByStep.length; end += 1) {
    const pooled = spans.flatMap((span) => root(columnsOf(tapsByStep.slice(end - span, end)).map((x) => sum(x) / span)));
    const best = new Map();
    domains[0].detected.forEach((label, i) => {
      const score = 1 / (1 + Math.exp(-dot(weights[i], pooled) - biases[i]));
      best.set(label, Math.max(score, best.get(label) ?? 0));
    });
    const time = ((end - silentSteps) * stride * hop) / settings.sample_rate;
    console.log(JSON.stringify({ time, scores: Object.fromEntries(best) }));
  }
  await new Promise((done) => process.stdout.write("", done));
  process.exit();
}

// 4. The embedding: moments over the window's steps, weighted by loudness and evenly.
const inWindow = (steps) => columnsOf(steps.slice(-graph.window));
const byStep = rowsOf(frames.map((row) => row.slice(-settings.coefficients - 9)), stride).map(columnsOf);
const means = byStep.map((step) => step.map((column) => sum(column) / stride));
const spreads = byStep.map((step, s) => step.map((column, c) => Math.sqrt(sum(column.map((x) => (x - means[s][c]) ** 2)) / stride)));
const changes = means.slice(1).map((step, s) => step.map((x, c) => Math.abs(x - means[s][c])));
const [level, spread, change, tap] = [means, spreads, changes, tapsByStep].map(inWindow);
const loudness = level.at(-1).map((x) => Math.exp(0.6 * deviation.at(-1) * x));
const [loud, even] = [loudness.map((x) => x / sum(loudness)), loudness.map(() => 1 / graph.window)];
const average = (weights, columns) => columns.map((column) => dot(weights, column));
const scatter = (weights, columns) =>
  columns.map((column) => Math.sqrt(Math.abs(dot(weights, column.map((x) => x * x)) - dot(weights, column) ** 2) + 1e-3));
const unfolded = root([...average(loud, tap), ...scatter(loud, tap)]);
const learned = Math.floor(unfolded.length / Math.ceil(unfolded.length / graph.learned_limit));
const layers = Math.floor(unfolded.length / learned);
const ofTaps = range(learned, (i) => sum(range(layers, (k) => unfolded[k * learned + i])) / Math.sqrt(layers));
const ofInput = [
  ...root([...average(loud, [...spread, ...change]), ...scatter(loud, [...level, ...spread, ...change])]),
  ...root([...average(even, spread), ...scatter(even, [...level, ...spread])]),
  ...average(loud, level),
  ...average(even, level),
];
const embedding = graph.pooling === "all" ? [...ofTaps, ...ofInput] : ofTaps;

// 5. The head: a linear discriminant under the shrunk covariance, times how familiar the sound is.
const table = (name) => domain(`table/${name}`, [0]);
const [[priorExamples], [strictness]] = ["prior_examples", "strictness"].map(table);
const [centre, credits, variance] = ["centre", "credits", "learned_variance"].map(table);
const centred = (vector) => vector.map((x, i) => x - centre[i]);
const prototypes = rowsOf(table("means"), centre.length).map(centred);
const free = Math.max(sum(table("counts")) - prototypes.length + priorExamples, 1);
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
const axes = columnsOf(rowsOf(table("whitening"), table("whitening").length / centre.length));
const [a, b] = [centred(embedding), prototypes[best]].map((vector) => axes.map((axis) => dot(axis, vector)));
const agreement = Math.max(table("agreements")[best], head.least_agreement);
const doubtful = Math.max(head.doubtful_share * agreement ** 3, strictness * agreement);
const fair = Math.max(head.even_share, strictness + head.even_margin) * agreement;
const familiarity = 1 / (1 + 9 ** ((fair - dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b))) / (fair - doubtful)));
const odds = logits.map((x) => Math.exp(x - logits[best]));
const scores = new Map();
labels.forEach((label, i) => {
  if (label !== null) scores.set(label, (scores.get(label) ?? 0) + (familiarity * odds[i]) / sum(odds));
});
console.log(JSON.stringify(Object.fromEntries(scores)));
