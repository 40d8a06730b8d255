# @package design.additive
# Blocks of sines and cosines of one uniform variable: an additive model.
_target_: raysweep.model.designs.blocks.Additive
block_size: 10
block_exponent: 0  # blocks have round(block_size · n^block_exponent) columns
