# @package penalty.group_lasso
# The l2 norm of each group of adjacent columns, over all outputs, times the root of its size.
_target_: raysweep.model.penalties.GroupLasso
group_size: 1  # or a list of sizes that the groups cycle through
