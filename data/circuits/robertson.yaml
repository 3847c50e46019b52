# Robertson's reactions, a standard stiff system: its rates differ by nine orders of magnitude.
equations:
  A: -k1 * A + k3 * B * C
  B: k1 * A - k3 * B * C - k2 * B^2
  C: k2 * B^2
parameters: {k1: 0.04, k2: 3e7, k3: 1e4}
infer: [k1, k2, k3]
initial: {A: 1, B: 0, C: 0}
