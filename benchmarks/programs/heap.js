// Fills a heap with small arrays, replaces half, and reads at random.
// With READ_ONCE set, it reads each array once, in order. Usage: heap.js MIB
let state = 1;
const next = () => (state = (state * 48271) % 2147483647);
const newBlock = () => new Array(2 + (next() % 128)).fill(next() % 1000);

const table = Array.from({ length: (process.argv[2] * 2 ** 20) / 580 }, newBlock);
for (let index = 0; index < table.length; index += 2) table[index] = newBlock();
let sum = 0;
if (process.env.READ_ONCE) {
  for (const block of table) sum += block[1];
} else {
  for (let step = 0; step < 8 * table.length; step++) sum += table[(next() + sum) % table.length][1];
}
console.log(sum);
