equations: {x: k - d * x}
infer: [k, d]
