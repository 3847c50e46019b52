# An induced gene, seen only through a fluorescent reporter. Time in seconds, amounts in molar.
equations:
  mrna: k_tx * activate(dose / K, n) - d_mrna * mrna
  protein: k_tl * mrna - d_protein * protein
parameters: {k_tx: 2e-11, K: 3e-6, n: 1.5, d_mrna: 2e-3, k_tl: 0.05, d_protein: 2e-4, gain: 1e10}
infer: [k_tx, K, n, d_protein]
inputs: [dose]
observables: {gfp: gain * protein}
initial: {mrna: 0, protein: 0}
