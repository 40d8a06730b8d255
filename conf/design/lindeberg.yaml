# @package design.lindeberg
# Another design, with a fraction of its rows replaced by the twin's.
_target_: raysweep.model.designs.lindeberg.Lindeberg
base: functional
swapped: 0.5
