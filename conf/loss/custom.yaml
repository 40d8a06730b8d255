# @package loss.custom
# Your own class with value(y, z) and prox(y, x, step).
_target_: raysweep.plugins.proximal.create_custom_loss
object: null
params: {}
