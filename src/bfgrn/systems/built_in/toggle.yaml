# Eq. 4 of Mircea et al. 2024: two genes that inhibit each other, with two stable states.
equations:
  u: a_u * inhibit(I_u * v, 3) - b_u * u
  v: a_v * inhibit(I_v * u, 3) - b_v * v
parameters: {a_u: 1.5, a_v: 1.5, b_u: 0.5, b_v: 0.5, I_u: 0.5, I_v: 0.5}
infer: [I_u, I_v]
fates: [u, v]
