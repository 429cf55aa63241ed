# Every setting, at its default. Edit this file, or give only the keys that differ:
#   snakemake --cores 8 --configfile mine.yaml
#   snakemake --cores 8 --config images=photos methods=[learned] "learned={regions: 12}"
# Relative paths start at the working directory.

images: null             # a directory, searched recursively, or one file; null runs the demo
ground_truth: null       # a directory; a file belongs to the image with the same relative path less suffix
output: results          # the demo writes to results-demo instead
methods: [gest, redundancy, pmcfa, learned, objects]    # also: deep, felzenszwalb, names under `variants`
                         # with this default list, the first three skip stacks
exports: [labels, overlays, measurements]      # also: polygons, geopackage, graph, zarr; with `tracking`: ctc, geff
simplify: 0              # pixels; about 2 smooths the pixel edges of polygons and geopackage
limit: null              # try the settings on this many images first
seed: 0
device: auto             # cpu or cuda, for `deep` and `fit`

# Reading images (docs/formats.md and docs/inputs.md)
working_megapixels: 0.3  # larger photos are downsampled to this size; labels are always at full resolution; null keeps every pixel
tile_size: auto          # or pixels: the edge length of the tiles of a large image; changes memory and time, and hardly the result
max_megapixels: auto     # larger files are rejected from their header; auto is 20,000, and 250 for formats that must be read whole
bands: null              # names, or numbers from 1; null uses all the file's; overlays show the first three
nodata: null             # the value of missing pixels; replaces the file's
alpha: auto              # true or false says whether the last of two or four bands is transparency
planes: auto             # `objects` segments Z as a volume; each segments every plane alone, as the other methods do; max and mean project Z and keep time, and bands makes all planes channels
band_files: null         # such as [_B04, _B03, _B02, _B08]: files whose names differ only so are one image
mosaic: false            # true joins adjacent georeferenced files on one pixel grid into one image
mask: null               # polygons or a raster, or a directory of them paired like ground truth; outside is nodata
band_names: null         # such as [DAPI, GFP]; replaces the file's
pixel_size: null         # such as 0.65 um; replaces the file's
z_step: null             # the distance between Z planes, such as 2 um; replaces the file's, and makes undeclared pages a Z stack
frame_interval: null     # the time between frames, such as 5 min; replaces the file's in frames.csv and tracks.csv
intensity_range: null    # [low, high] in the files' units, to normalise all images equally

# Analyses of the regions (docs/analyses.md). Changing one segments nothing again, unless `bands` names it.
derived_bands: {}        # by pixel, such as {ndvi: (B08 - B04) / (B08 + B04)}; measured, and usable in `bands`
stains: null             # H-DAB or H-E: adds optical densities as the bands hematoxylin and dab, or eosin
# Parts that belong to each object, with their own columns and label files. For example:
#   cell: {grow: Actin}               outwards along that band; options max_distance and threshold
#   ring: {expand: 3 um}              around the object; include_object: true fills it
#   cytoplasm: {subtract_from: cell}  that compartment without the object
#   foci: {spots: H2AX}               bright spots in the object, or `within: cell`
compartments: {}
columns: {}              # by region, such as {ratio: mean_GFP / cytoplasm_mean_GFP}
filter: null             # the regions to keep, such as area_um2 > 20 and not touches_edge

# Columns from file names and a plate map, and statistics by group (docs/plates.md)
metadata:
  pattern: null          # such as '_(?P<well>[A-P]\d\d)_s(?P<site>\d+)_w(?P<channel>\d)'; the groups channel, z and t join files
  table: null            # a CSV or .xlsx file, joined on the columns that it shares with the pattern
  group_by: null         # such as [well]: the rows of groups.csv

# Large runs (docs/cluster.md)
shard_size: 1000         # the approximate maximum number of images in one job; lower it for more cluster jobs
gpu: null                # the GPUs that a cluster job asks for to run `deep`'s encoder or `fit`, such as 1 or a100:1

# Sorting the regions of all images into classes (docs/classes.md). Set one of the first four.
classes:
  count: null            # this many classes, found without labels
  examples: null         # or a directory of sparse annotations, paired like ground truth; 0 is unlabelled
  model: null            # or the file that such a run wrote to models/
  rules: {}              # or conditions on columns, such as {positive: mean_dab > 0.2}; the first that holds applies
  fine: true             # cut so finely that a region seldom holds two classes; false keeps each method's usual regions

# Linking regions through time (docs/guide-tracks.md). true, or any of these, shown at their defaults:
#   max_distance: auto   # or the longest step per frame, drift included: pixels, or such as 10 um
#   max_gap: 2           # the number of consecutive frames in which an object may be missed
#   divisions: true      # whether a track can end in two daughter tracks
tracking: false

# Scores (docs/scores.md)
evaluation:
  void: null             # a label of the ground truth to leave out
  classes: false         # true if its labels are classes, which are then split into connected components
  boundaries: selected   # which segmentations get boundary scores: none, selected, or sweep (slow)

# Further named runs, which share every stage they have in common (docs/studies.md). For example:
#   coarse: {method: gest, k: 8}
#   sweep: {method: gest, grid: {k: [8, 15, 21]}, seeds: [0, 1, 2]}
#   theirs: {from: their-labels}    # label images or polygons
#   mine: {function: "my_module:my_function", parameters: {count: 4}}    # docs/functions.md
variants: {}

objects:                 # cells, particles, grains or fields, and a background (docs/objects.md)
  region_size: auto      # or the object diameter, in the file's pixels or such as 12 um
  detail: 0.5            # from 0 to 1: raise it for more objects, lower it for only the confident ones
  model: null            # a file from `segcore fit`; null is the shipped model
  min_size: null         # the smallest object's area, in the file's pixels

learned:                 # merging by a fitted model of where people draw boundaries (docs/learned.md)
  regions: auto          # or a number: exactly that many, as far as nodata islands allow
  detail: 0.5            # from 0 to 1: raise it for more regions, lower it for fewer
  region_size: auto      # or the object diameter, in the file's pixels or such as 12 um; null uses whole-image mode for every image
  model: null            # a file from `segcore fit`; null is the shipped model
  min_size: null         # smaller regions join a neighbour; an area in the file's pixels
  select: probability    # cuts where `detail` says; or redundancy

deep:                    # `learned` with a pretrained encoder; needs `make install EXTRAS=deep`
  regions: auto
  detail: 0.5
  region_size: auto
  model: null
  min_size: null
  select: probability
  encoder: auto          # the model's own, which is SAM 2; or a name on the Hugging Face hub, or a directory

gest:                        # docs/gest.md gives the paper's own set-up
  k: auto                    # or a number of clusters, before they are split and merged; overrides `select`
  sweep: [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 32, 64, 128, 256]  # the Ks that `auto` chooses from
  select: davies_bouldin     # also: mean_k, mean_index, silhouette, calinski_harabasz, redundancy
  superpixels: meanshift     # or slic, {function: "module:name"} or {from: directory}; see docs/functions.md
  spatial_radius: 7          # meanshift: in working pixels
  range_radius: 4.5          # meanshift: in Lab units; lower keeps fainter edges
  min_superpixel_size: 50    # meanshift: in working pixels
  stride: 2                  # meanshift: 1 seeds every pixel, at three times the cost
  cell_size: 16              # slic: a superpixel's width in working pixels
  compactness: 10            # slic: higher gives squarer superpixels
  sigma: 7.9                 # the Lab distance at which walks start to avoid a border
  embedding: factorised      # or gensim, the paper's, which is much slower and needs gensim (see README.md)
  p: 2                       # higher makes a walk return to the previous node less often
  q: 0.5                     # lower makes a walk explore further from its start
  walks: 20                  # from each superpixel
  walk_length: 20
  dimensions: 16
  window: 5                  # the maximum distance in a walk at which two superpixels co-occur
  epochs: 1                  # gensim only
  features: both             # or the paper's ablations: embedding, colour
  connected: true            # split clusters into connected regions
  merge: true                # join neighbours, by the next four
  min_contrast: 4.25         # neighbours of less contrast are joined; lower it for more regions; 0 is the paper's
  similarity: 0.999          # neighbours this alike (cosine) are joined; nearer 1 keeps more regions
  anchor: 30                 # a constant feature that lets brightness alone distinguish regions; 0 is the paper's
  min_region_share: 0.005    # a fraction of the image; lower it and min_contrast to keep small objects

redundancy:                  # docs/redundancy.md gives the paper's own set-up
  select: redundancy
  levels: 256                # values per channel when measuring; fewer favours finer results
  cell_size: 16              # a superpixel's width in working pixels
  compactness: 20            # higher gives squarer superpixels
  iterations: 5              # of SLIC
  move_seeds: false          # true starts SLIC from the lowest gradient near each cell's centre, as the paper does
  thresholds: 19             # candidates, evenly spaced over the range
  delta1: [6, 9.6]           # the range of Lab distances within which neighbours join; lower it for faint edges
  min_region_share: 0.01     # a fraction of the image; smaller regions merge into a neighbour; lower it to keep small objects
  delta2: null               # a range such as [0, 3.6] adds the second step, which merges similar colours anywhere
  backoff: 0.75              # second step: it starts from this fraction of the best delta1
  connected: true            # second step: split its regions into connected components

pmcfa:                     # block voting and multi-class flooding: for textures; see docs/pmcfa.md
  block_size: null         # in the file's pixels: a few repeats of the coarsest texture; null takes an eighth of the image's edge length
  min_regions: 2           # set both bounds to the number of regions if you know it
  max_regions: 15          # at most 100; each count in the range is segmented separately
  graph: tree              # votes propagate along the block grid's minimum spanning tree; or grid
  wavelet_levels: 3        # level n sees detail about 2^n pixels wide; 0 uses colour alone
  select: likelihood       # or redundancy
  boundary_weight: 0.005   # higher gives fewer regions; changing it only selects again

felzenszwalb:            # scikit-image's, as a reference
  scale: 400             # higher gives larger regions
  sigma: 0.8             # smoothing, in pixels
  min_size: 1000         # the smallest region, in pixels of the working size
  select: scale          # there is one candidate, so `redundancy` picks the same

fit:                     # the `fit` target; needs `make install EXTRAS=fit` (docs/fitting.md)
  method: learned        # or objects, deep
  from_scratch: false    # false starts from the method's `model`, which suits a few dozen images
  effort: 1              # multiplies the number of training steps
