# Stanoev et al. 2021, as Eq. 1 of Mircea et al. 2024: two rival fate genes and a signal between cells.
equations:
  u: a_u * inhibit(v, 2) + a_us * inhibit(neighbors(s), 2) - u
  v: a_v * inhibit(u, 2) - v
  s: a_s * activate(u, 2) - s
parameters: {a_u: 2.4, a_v: 3.5, a_s: 2, a_us: 1}
infer: [a_u, a_v, a_s, a_us]
tissue: {cells: 4, layout: complete}
fates: [u, v]
