def draw_signs(rng, shape):
    return rng.choice([-1.0, 1.0], shape)
