# The experiments of the GeST and redundancy papers; docs/studies.md has the command.
methods: [gest, redundancy]
exports: []
intensity_range: [0, 255]  # true Lab, with no contrast normalisation

# Each paper's settings. GeST merges regions only on images chosen by ground truth, so merging is off.
gest:
  embedding: gensim
  stride: 1
  sweep: [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24]
  select: mean_k
  connected: false
  merge: false
redundancy:
  compactness: 2
  move_seeds: true
  iterations: 20
  delta1: [0, 3.6]
  min_region_share: 0
  connected: false

variants:
  # Figure 6 is the `gest` rows of levels.csv; the tables are in repeats.csv.
  table1-k21: {method: gest, k: 21, seeds: [0, 1, 2]}
  table1-auto: {method: gest, seeds: [0, 1, 2]}
  table2-colour: {method: gest, k: 21, features: colour}
  table2-embedding: {method: gest, k: 21, features: embedding, seeds: [0, 1, 2]}
  table3: {method: gest, sweep: [2, 8, 15, 21, 30], seeds: [0, 1, 2]}  # the oracle_ columns
  # Algorithm 2 on every image, at the author's thresholds: 0.998, and 750 of 154,401 pixels.
  all-merged:
    {method: gest, k: 21, merge: true, min_contrast: 0, anchor: 0, similarity: 0.998,
     min_region_share: 0.00486, seeds: [0, 1, 2]}
  # The redundancy curves are in the report, and the histogram's values in delta_k.csv.
  second-step: {method: redundancy, delta2: [0, 3.6]}
  wide-range: {method: redundancy, delta1: [0, 12]}
  our-defaults:
    {method: redundancy, intensity_range: null, compactness: 20, move_seeds: false, iterations: 5,
     delta1: [6, 9.6], min_region_share: 0.01}
