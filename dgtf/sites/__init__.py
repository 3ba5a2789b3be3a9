"""After training, at a new site: shift, choosing images to label, adapting and scoring. See docs/sites.md."""
