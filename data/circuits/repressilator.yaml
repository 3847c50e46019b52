# Three genes that inhibit each other in a ring. With n = 3 they oscillate once a is above 3.78.
equations:
  x: a * inhibit(z / K, n) - d * x
  y: a * inhibit(x / K, n) - d * y
  z: a * inhibit(y / K, n) - d * z
parameters: {a: 10, K: 1, n: 3, d: 1}
infer: [a, K, n, d]
