# @package design.iid
# Independent entries: rademacher, uniform, sparse, student_t, laplace or exponential.
_target_: raysweep.model.designs.iid.IID
law: rademacher
df: 5
density: 0.1
