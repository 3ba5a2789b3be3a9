"""The staged classifier, its backbones, and the networks that VDN and AugLearn train beside it."""
