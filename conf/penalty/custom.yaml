# @package penalty.custom
# Your own class with value(u) and prox(x, step), and separable = False if it couples columns.
_target_: raysweep.plugins.proximal.create_custom_penalty
object: null
params: {}
