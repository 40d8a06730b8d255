# @package design.custom
# Your own function draw(rng, n, p), or a class with that method.
_target_: raysweep.plugins.design.create_custom_design
draw: null
params: {}
