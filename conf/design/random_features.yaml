# @package design.random_features
# The last layer of a random network of any depth.
_target_: raysweep.model.designs.random_features.RandomFeatures
widths: [0.5]
sizes: null
activation: tanh  # also erf, sign, relu, sigmoid, softplus, gelu or MODULE.FUNCTION
equivalent: false
teacher: features  # or inputs
