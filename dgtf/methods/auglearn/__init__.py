"""Learning to augment by implicit differentiation (Wang et al., BMVC 2022). See docs/methods/auglearn.md."""
