"""The variational disentanglement network (Wang et al., TMLR 2022). See docs/methods/vdn.md."""
