# @package design.time_series
# The rows of another design, mixed by a stationary AR(1) process.
_target_: raysweep.model.designs.time_series.TimeSeries
base: gaussian
correlation: 0.5
