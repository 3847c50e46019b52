"""BFReg-NN (Dai et al., arXiv 2304.04982).

Hidden states are [nodes, width, cells]. All cells share one graph, so with cells innermost an edge is one
contiguous gather, however large the batch.
"""
