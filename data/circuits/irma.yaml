# Five yeast genes of the synthetic IRMA network (Cantone et al., Cell 2009), in minutes since cells moved to glucose.
# Gal80 then blocks Gal4, which leaves SWI5 with its basal transcription.
equations:
  SWI5: b_swi5 - d_swi5 * SWI5
  CBF1: k_cbf1 * SWI5 / (K_swi5 + SWI5) / (1 + ASH1 / K_ash1) - d_cbf1 * CBF1
  GAL4: k_gal4 * CBF1 - d_gal4 * GAL4
  GAL80: k_gal80 * SWI5 / (K_swi5 + SWI5) - d_gal80 * GAL80
  ASH1: k_ash1 * SWI5 / (K_swi5 + SWI5) - d_ash1 * ASH1
parameters: {K_ash1: 0.1}
infer: [b_swi5, k_cbf1, k_gal4, k_gal80, k_ash1, K_swi5, d_swi5, d_cbf1, d_gal4, d_gal80, d_ash1]
bounds: {K_swi5: [1e-7, 2], d_gal4: [1e-7, 2]}
