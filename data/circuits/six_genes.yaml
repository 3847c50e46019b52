# A stimulus g1 drives a switch (g2, g3), whose sides turn on g4 and g5, which both act on g6.
equations:
  g1: k1 - 0.5 * g1
  g2: k2 * activate(g1, 2) * inhibit(g3, 2) - g2
  g3: k3 * inhibit(g2, 2) - g3
  g4: k4 * activate(g2 / K4, 2) - d4 * g4
  g5: k5 * activate(g3, 2) - d5 * g5
  g6: k6 * activate(g4, 2) * inhibit(g5 / K6, 2) - g6
parameters: {k1: 1, k2: 4, k3: 2.5, k4: 2, K4: 1.5, d4: 0.6, k5: 1.5, d5: 0.8, k6: 3, K6: 1.2}
infer: [k1, k2, k3, k4, K4, d4, k5, d5, k6, K6]
fates: [g2, g3]
