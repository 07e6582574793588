"""Packs pods onto nodes that exist and nodes to buy, by Karpenter's own rules. It changes nothing."""
