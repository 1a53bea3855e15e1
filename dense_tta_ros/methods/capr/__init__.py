"""CAPR: Cross-Attentive Proxy Refinement, for depth completion."""
