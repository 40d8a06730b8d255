# @package penalty.elastic_net
# The lasso with weight l1_ratio, plus ridge with weight 1 - l1_ratio.
_target_: raysweep.model.penalties.ElasticNet
l1_ratio: 0.5
