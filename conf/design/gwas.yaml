# @package design.gwas
# Hidden Markov genotypes: whitened, or with their linkage disequilibrium.
_target_: raysweep.model.designs.gwas.Gwas
block_size: 10
block_exponent: 0  # blocks have round(block_size · n^block_exponent) columns
frequencies: [0.2, 0.8]  # this and the next two may be lists with one entry per locus
emission: [0.4, 0.5]
stay: 0.5
whiten: true
