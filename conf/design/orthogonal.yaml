# @package design.orthogonal
# Random rows of an orthogonal matrix (dct, hadamard or haar): isotropic, but not universal.
_target_: raysweep.model.designs.orthogonal.Orthogonal
transform: dct
