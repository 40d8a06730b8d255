# @package design.signed_basis
# Blocks with exactly one nonzero entry.
_target_: raysweep.model.designs.blocks.SignedBasis
block_size: 3
block_exponent: 0  # blocks have round(block_size · n^block_exponent) columns
