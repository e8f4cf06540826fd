// Races a model's WebAssembly against onnxruntime-web on one thread: web.mjs MODEL.mjs MODEL.onnx
// The model has one float32 input of a fixed shape. Run it where `npm i onnxruntime-web` has been.

import { createRequire } from "node:module";
import { readFile } from "node:fs/promises";
import { pathToFileURL } from "node:url";

const ROUNDS = 41;
const [script, onnx] = process.argv.slice(2);
const ort = createRequire(`${process.cwd()}/`)("onnxruntime-web");
ort.env.wasm.numThreads = 1;

const ours = await (await import(pathToFileURL(script))).load();
const theirs = await ort.InferenceSession.create(await readFile(onnx));
const [{ name, shape }] = ours.inputs;
const data = Float32Array.from({ length: shape.reduce((a, b) => a * b) }, Math.random);
const engines = [() => ours.run({ [name]: data }), () => theirs.run({ [theirs.inputNames[0]]: new ort.Tensor(data, shape) })];

const times = [[], []], answers = [];
for (let round = 0; round < ROUNDS; round++) {
  for (const [number, run] of engines.entries()) {
    const start = performance.now();
    answers[number] = Object.values(await run())[0].data;
    times[number].push(performance.now() - start);
  }
}
const [a, b] = times.map((each) => each.sort((x, y) => x - y)[ROUNDS >> 1]);
const error = Math.max(...answers[0].map((x, at) => Math.abs(x - answers[1][at])));
console.log(`tfnative ${a.toFixed(1)} ms, onnxruntime-web ${b.toFixed(1)} ms, ${(b / a).toFixed(2)}x; they differ by ${error.toExponential(0)}`);
