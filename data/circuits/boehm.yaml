# STAT5 dimerisation after a pulse of Epo (Boehm et al., J. Proteome Res. 2014). Time in minutes.
# A and B are the free isoforms, AA, AB and BB their active dimers, and nAA, nAB and nBB those in the nucleus.
equations:
  A: -k_phos * epo * exp(-k_epo * t) * A * (2 * A + B) + nuc / cyt * (2 * k_exp_homo * nAA + k_exp_hetero * nAB)
  B: -k_phos * epo * exp(-k_epo * t) * B * (2 * B + A) + nuc / cyt * (2 * k_exp_homo * nBB + k_exp_hetero * nAB)
  AA: k_phos * epo * exp(-k_epo * t) * A^2 - k_imp_homo * AA
  AB: k_phos * epo * exp(-k_epo * t) * A * B - k_imp_hetero * AB
  BB: k_phos * epo * exp(-k_epo * t) * B^2 - k_imp_homo * BB
  nAA: cyt / nuc * k_imp_homo * AA - k_exp_homo * nAA
  nAB: cyt / nuc * k_imp_hetero * AB - k_exp_hetero * nAB
  nBB: cyt / nuc * k_imp_homo * BB - k_exp_homo * nBB
parameters: {epo: 1.25e-7, cyt: 1.4, nuc: 0.45, total: 207.6, ratio: 0.693, c17: 0.107}
infer: [k_epo, k_phos, k_imp_homo, k_imp_hetero, k_exp_homo, k_exp_hetero]
bounds:
  k_epo: [1e-5, 1e5]
  k_phos: [1e-5, 1e5]
  k_imp_homo: [1e-5, 1e5]
  k_imp_hetero: [1e-5, 1e5]
  k_exp_homo: [1e-5, 1e5]
  k_exp_hetero: [1e-5, 1e5]
initial: {A: total * ratio, B: total * (1 - ratio), AA: 0, AB: 0, BB: 0, nAA: 0, nAB: 0, nBB: 0}
observables:
  pSTAT5A_rel: 100 * (AB + 2 * c17 * AA) / (AB + c17 * A + 2 * c17 * AA)
  pSTAT5B_rel: 100 * (AB + 2 * (1 - c17) * BB) / (AB + (1 - c17) * (B + 2 * BB))
  rSTAT5A_rel: 100 * (AB + c17 * (A + 2 * AA)) / (2 * AB + c17 * (A + 2 * AA) + (1 - c17) * (B + 2 * BB))
