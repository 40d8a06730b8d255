# @package design.functional
# Blocks of random signs times a common random factor: functional regression.
_target_: raysweep.model.designs.blocks.Functional
block_size: 10
block_exponent: 0  # blocks have round(block_size · n^block_exponent) columns
