# @package design.banded
# Uncorrelated entries that are dependent within a band.
_target_: raysweep.model.designs.dependent.Banded
bandwidth: 10
