# @package design.elliptical
# Gaussian rows times a random scale: isotropic, but not universal.
_target_: raysweep.model.designs.dependent.Elliptical
scales: [0, 1]
weights: [0.5, 0.5]
