"""The operations, each with its types, kernels, lowering and sparse rule. They never see a path or a format."""
